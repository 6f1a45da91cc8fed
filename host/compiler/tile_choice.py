"""Picks a convolution's tiling.

Where the input does not stay on the chip, the array and DDR take turns to wait, and an estimate
can be a tenth out. There the best few are rehearsed: their commands are played on the cost model,
after those of the layers before.
"""

from __future__ import annotations

import math

from host.compiler.cost import Timeline
from host.compiler.emit_array import ArrayEmitter
from host.compiler.emit_state import EmitState
from host.compiler.jobs import ArrayJob
from host.compiler.kernel import Kernel
from host.compiler.tile import Residence, Tiling
from host.compiler.tile_cost import Estimate, estimate
from host.compiler.tile_options import tilings
from host.errors import XnoriteError
from hw import isa

_SHORTLIST = 60
_MAX_COMMANDS = 10_000


def best_tiling(state: EmitState, timeline: Timeline, job: ArrayJob, kernel: Kernel) -> Tiling:
    options: dict[Estimate, Tiling] = {}
    for work, tiling in tilings(state, job, kernel):
        options.setdefault(estimate(work, tiling), tiling)  # Many differ only in name.
    if not options:
        raise XnoriteError(f"the window of layer {job.layer!r} does not fit in the feature buffer")
    shortlist = sorted(options)[:_SHORTLIST]
    best = options[shortlist[0]]
    if (
        best.residence in (Residence.GIVEN, Residence.WHOLE)
        or job.uses_vector_unit  # It sets the pace, whatever the tiling.
        or shortlist[0].commands > _MAX_COMMANDS / 2
    ):
        return best

    timeline.follow(state.builder.commands)
    fewest, played = math.inf, 0
    for guess in shortlist:
        # A cycle that might be saved is worth the playing of one command.
        if played + guess.commands < min(fewest - guess.least, _MAX_COMMANDS):
            commands = _rehearse(state, job, kernel, options[guess])
            played += len(commands)
            if (cycles := timeline.cycles_for(commands)) < fewest:
                best, fewest = options[guess], cycles
    return best


def _rehearse(state: EmitState, job: ArrayJob, kernel: Kernel, tiling: Tiling) -> list[isa.Command]:
    """The commands that the job would add, without the work of packing its weights."""
    fork = state.fork((*job.reads, job.output))
    ArrayEmitter(fork, job, kernel, tiling).emit(blank_weights=True)
    return fork.builder.commands
