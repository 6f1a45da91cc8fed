"""Tilings that reuse slabs give the right outputs, also those that the compiler would not pick."""

import numpy as np
import pytest

from host.compiler import program
from host.compiler.tile import Residence, Work
from host.compiler.tile_options import tilings
from host.runtime import conv2d
from hw.config import TINY
from sim_tests.rig import Rig


def deep_layer(rng):
    """Too much input for the tiny feature buffer, and several blocks of outputs."""
    samples, height, width = rng.integers(1, 3), *rng.integers(5, 12, 2)
    inputs, outputs, kernel = rng.integers(100, 260), rng.integers(9, 50), rng.choice([1, 2, 3])
    x = rng.integers(0, rng.choice([4, 4, 16]), (samples, height, width, inputs))
    w = rng.choice([-1, 1], (outputs, kernel, kernel, inputs))
    centres = np.rint(x.mean() * w.sum(axis=(1, 2, 3)))[:, None]
    table = np.hstack([np.add(centres, [-15, 0, 15]), np.ones_like(centres)]).astype(np.int16)
    stride, padding = (int(n) for n in rng.integers([1, 0], [3, 2]))
    return conv2d.network(x, w, stride, 1, padding, 0, 1, table if rng.random() < 0.5 else None)


@pytest.mark.parametrize("weights_stay", [False, True])
@pytest.mark.parametrize("layers", [12, pytest.param(300, marks=pytest.mark.long)])
def test_slabs_that_are_still_on_the_chip_are_used_again(monkeypatch, layers, weights_stay):
    rng, reused = np.random.default_rng(layers), []

    def any_tiling(machine, timeline, job, kernel):
        work = Work(job, kernel, machine.samples, machine.config)
        offered = [tiling for tiling in tilings(work, False) if tiling.outputs > 2]
        wanted = [
            tiling
            for tiling in offered
            if (tiling.residence, tiling.weights_stay) == (Residence.SLABS, weights_stay)
            and tiling.batch_blocks < work.blocks
        ]
        reused.append(bool(wanted))
        return (wanted or offered)[rng.integers(len(wanted or offered))]

    monkeypatch.setattr(program, "best_tiling", any_tiling)
    with Rig(TINY) as rig:
        for _ in range(layers):
            rig.check(*deep_layer(rng))
    assert sum(reused) >= layers // 4
