"""Compiles the jobs of one launch, for one number of samples, into an image of DDR."""

from __future__ import annotations

from collections import Counter
from itertools import groupby
from typing import NamedTuple

from host.compiler.builder import UNITS, CommandBuilder
from host.compiler.cost import Timeline
from host.compiler.emit_array import ArrayEmitter
from host.compiler.emit_state import EmitState
from host.compiler.emit_vector import emit_vector
from host.compiler.jobs import ArrayJob, Job, VectorJob
from host.compiler.kernel import Kernel, kernels
from host.compiler.stages import Launch
from host.compiler.tile import TilingProblem
from host.compiler.tile_choice import best_tiling
from host.errors import XnoriteError
from host.target.executable import Program, aligned
from host.target.layout import Form, Placed, TensorLayout, ceil_div
from hw import isa, registers
from hw.config import Config

_MAX_CYCLES = 3 << 30
"""The counters have 32 bits, and a prediction may be a little short."""


class _End(NamedTuple):
    """A job's last store, and the number of stores up to it."""

    layer: str
    store: isa.Store
    stores: int


def compile_launch(launch: Launch, samples: int, config: Config) -> Program:
    cut: dict[Job, list[Kernel]] = {
        job: kernels(job, config.num_pe) for job in launch.jobs if isinstance(job, ArrayJob)
    }
    kept = _kept_on_chip(launch, cut, samples, config)
    places, (outputs_at, scratch_at, image_at) = _place(launch, kept, samples, config)
    if image_at >= isa.QWORD_BYTES << isa.ADDRESS_BITS:
        raise XnoriteError(f"the maps of one launch take {image_at:,} bytes, more than DDR's 1 GiB")
    builder = CommandBuilder(config, image_at // isa.QWORD_BYTES)
    state, timeline = EmitState(builder, samples, places), Timeline(config)

    progress, ends = [], []
    for job in launch.jobs:
        _emit(state, timeline, job, cut.pop(job, []), kept.get(job.output))
        progress.append((job.layer, list(builder.counts)))
        store = next(c for c in reversed(builder.commands) if isinstance(c, isa.Store))
        ends.append(_End(job.layer, store, builder.counts[UNITS.index(isa.Store)]))

    layers = [list(run)[-1] for _, run in groupby(ends, lambda end: end.layer)]
    marked = layers[:: -ceil_div(len(layers), registers.LOG_MARKS)][::-1]
    for end in marked:
        end.store.mark = 1
    timeline.follow(builder.commands)
    predicted = timeline.mark_times([end.stores for end in marked])
    if predicted[-1] > _MAX_CYCLES or len(builder.commands) >= 1 << isa.COUNT_BITS:
        raise XnoriteError(
            f"one launch would take {predicted[-1]:,.0f} cycles and {len(builder.commands):,} "
            "commands, more than the accelerator can count; run the map in parts"
        )
    return Program(
        [places[layout] for layout in launch.inputs],
        [places[layout] for layout in launch.outputs],
        outputs_at,
        scratch_at,
        image_at,
        bytes(builder.constants) + b"".join(command.encode() for command in builder.commands),
        image_at + len(builder.constants),
        len(builder.commands),
        [end.layer for end in marked],
        predicted,
        progress,
    )


def _emit(
    state: EmitState, timeline: Timeline, job: Job, cut: list[Kernel], kept: tuple[int, int] | None
) -> None:
    def keep_output() -> None:
        if kept is not None and job.output not in state.places:
            address = state.claim(job.output.blocks(state.config.num_pe) * kept[1])
            state.places[job.output] = Placed(job.output, address, *kept, on_chip=True)

    if isinstance(job, VectorJob):
        keep_output()
        emit_vector(state, job)
    elif isinstance(job, ArrayJob):
        for kernel in cut:
            emitter = ArrayEmitter(state, job, kernel, best_tiling(state, timeline, job, kernel))
            keep_output()
            emitter.emit()


def _kept_on_chip(
    launch: Launch, cut: dict[Job, list[Kernel]], samples: int, config: Config
) -> dict[TensorLayout, tuple[int, int]]:
    """(line, plane) of each map that only the next job reads, and that fits beside its input."""
    uses = Counter(layout for job in launch.jobs for layout in (job.output, *job.reads))
    kept: dict[TensorLayout, tuple[int, int]] = {}
    for job, reader in zip(launch.jobs, launch.jobs[1:]):
        output = job.output
        private = uses[output] == 2 and output not in launch.outputs and output.form is Form.CODES
        if not (private and isinstance(reader, ArrayJob) and reader.sources == (output,)):
            continue
        planes = cut[reader][0].planes
        if len(cut[reader]) > 1 or not reader.conv.view.is_whole or len({*planes}) < len(planes):
            continue
        strides = TilingProblem(reader, cut[reader][0], samples, config).whole_strides()
        needed = output.blocks(config.num_pe) * strides[1]
        if isinstance(job, ArrayJob):
            if len(cut[job]) > 1:
                continue
            needed += TilingProblem(job, cut[job][0], samples, config).whole_qwords()
        if needed <= config.feature_words:
            kept[output] = strides
    return kept


def _place(
    launch: Launch, kept: dict[TensorLayout, tuple[int, int]], samples: int, config: Config
) -> tuple[dict[TensorLayout, Placed], list[int]]:
    """Addresses in DDR, and where the inputs, the outputs and the other maps end.

    A map may take the room of one whose last reader is an earlier job: loads run in order, and a
    job's stores follow its loads.
    """
    places: dict[TensorLayout, Placed] = {}
    taken: dict[TensorLayout, tuple[int, int]] = {}

    def put(layout: TensorLayout, floor: int) -> int:
        size = aligned(samples * layout.sample_qwords(config.num_pe) * isa.QWORD_BYTES)
        for start, stop in sorted(taken.values()):
            if start < floor + size:
                floor = max(floor, stop)
        line = layout.ddr_qwords(layout.width)
        plane = samples * layout.height * line
        places[layout] = Placed(layout, floor // isa.QWORD_BYTES, line, plane)
        taken[layout] = floor, floor + size
        return floor + size

    ends = [0]
    for layouts in (launch.inputs, launch.outputs):
        ends.append(max([put(layout, ends[-1]) for layout in layouts], default=ends[-1]))
    last_reader = {layout: job for job in launch.jobs for layout in job.reads}
    top = ends[-1]
    for job in launch.jobs:
        if job.output not in places and job.output not in kept:
            top = max(top, put(job.output, ends[-1]))
        for layout in job.reads:
            if last_reader[layout] is job:
                taken.pop(layout, None)
    return places, [*ends[1:], top]
