"""Tilings give the right outputs, also those that the compiler would not pick."""

from itertools import product

import numpy as np
import pytest

import host
from host.api import conv2d
from host.compiler import program
from host.compiler.tiling.options import tilings
from host.compiler.tiling.tile import Residence
from host.ir import network as net
from hw import isa
from hw.config import SHIPPED, TINY
from sim_tests.random_layers import RandomNetwork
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

    def any_tiling(state, timeline, job, kernel):
        offered = [tiling for _, tiling in tilings(state, job, kernel) if tiling.outputs > 2]
        wanted = [
            tiling
            for tiling in offered
            if (tiling.residence, tiling.weights_stay) == (Residence.SLABS, weights_stay)
            and tiling.batch_blocks < len(kernel.blocks)
        ]
        reused.append(bool(wanted))
        return (wanted or offered)[rng.integers(len(wanted or offered))]

    monkeypatch.setattr(program, "best_tiling", any_tiling)
    with Rig(TINY) as rig:
        for _ in range(layers):
            rig.check(*deep_layer(rng))
    assert sum(reused) >= layers // 4


def sparse_network(seed):
    """Its first layer reads lines that lie apart, and ends in any of the ways that a job can."""
    maker = RandomNetwork(seed, TINY.num_pe)
    rng, pick = maker.rng, maker.pick
    shape = maker.number(1, 24), maker.number(3, 18), pick([3, 8, 60, 100, 160])
    bounds = pick([(0, 3), (0, 3), (-1, 1), (0, 15), *[(0, 255)] * 4 * (shape[2] == 3)])
    maker.x = maker.values["x"] = rng.integers(bounds[0], bounds[1] + 1, (pick([1, 2, 3]), *shape))
    maker.tensors["x"] = net.Tensor(shape, bounds)
    rows, outputs = pick([1, 2, 3]), maker.number(1, 20)
    moves = (pick([1, 1, 2, 3, 4]), pick([1, 2])), (pick([2, 2, 3, 4, 6]), 1)
    missing = max(0, (rows - 1) * moves[1][0] + 1 - shape[0])
    padding = missing // 2 + pick([0, 1, 4]), -(-missing // 2) + pick([0, 3]), pick([0, 1]), 0

    def conv():
        weights = rng.choice(np.int16([-1, 1]), (outputs, rows, 2, shape[2]))
        return maker.add(net.Conv, ["x"], weights, 0, *moves, padding, pick(bounds), 1)

    if not conv():
        return sparse_network(rng.integers(1 << 30))
    threshold = maker.threshold
    for step in pick([[], [threshold, maker.pool], [threshold, maker.conv], [conv, maker.scale]]):
        step()
    return maker.network(), maker.x


@pytest.mark.parametrize("networks", [80, pytest.param(1000, marks=pytest.mark.long)])
def test_lines_that_lie_apart_however_they_are_held(monkeypatch, networks):
    rng, kinds = np.random.default_rng(networks), set()

    def any_tiling(state, timeline, job, kernel):
        offered = {}
        for problem, tiling in tilings(state, job, kernel):
            kind = tiling.line_stride > 1 and (tiling.residence, problem.phased)
            offered.setdefault(kind, []).append(tiling)
        choices = [kind for kind in offered if kind] or [False]
        kinds.add(kind := choices[rng.integers(len(choices))])
        return offered[kind][rng.integers(len(offered[kind]))]

    monkeypatch.setattr(program, "best_tiling", any_tiling)
    with Rig(TINY) as rig:
        for seed in range(networks):
            rig.check(*sparse_network(seed))
    streamed = product([Residence.RING, Residence.SLABS], [False, True])
    assert kinds >= {(Residence.WHOLE, False), *streamed}


@pytest.mark.parametrize(("kernel", "dilation"), [(1, 1), (3, 2)])
def test_a_stride_of_two_reads_half_of_the_input(kernel, dilation):
    x = np.random.default_rng(0).integers(0, 4, (1, 56, 56, 256))
    w = np.ones((SHIPPED.num_pe, kernel, kernel, 256), np.int8)
    with host.open_device("sim") as device:
        (layer,) = device.conv2d(x, w, stride=2, dilation=dilation).report["layers"]
    read_bits = layer["counters"]["read_beats"] * isa.BEAT_BYTES * 8
    assert (read_bits - w.size) / (2 * x.size) == pytest.approx(0.5, abs=0.06)
