"""Seeded random QONNX networks, with inputs and the outputs of qonnx's executor.

Every other network is *dyadic*: its constants are small multiples of powers of two, so float32
is exact and many values fall right on a quantiser's boundary. Those ties must come out as the
executor's do. Where float32 does round, a sample that the executor's own values put within
rounding of a boundary has no right answer, and is left out before xnorite sees it.
"""

import itertools
from dataclasses import dataclass, replace

import numpy as np

from sim_tests.qonnx_oracle import Sketch
from sim_tests.system.random_nodes import Map, RandomNodes

SAMPLES = 6
_NEAR = 2e-6
_PICTURES = [(6, 6), (8, 8), (7, 9), (4, 12), (2, 8), (6, 2), (2, 2), (1, 10), (5, 1), (1, 1)]
_SIGNALS = [(1, 2), (1, 7), (1, 16), (1, 24)]


@dataclass(frozen=True)
class Case:
    """`pixels`, `x` and `y` have an array for each input or output, by its name."""

    sketch: Sketch
    mean: np.ndarray
    std: np.ndarray
    pixels: dict
    x: dict
    y: dict
    float_layers: set
    ties: int
    features: set
    """The blocks and the special shapes that it has."""


def case(seed):
    for attempt in itertools.count():
        made = _Maker(np.random.default_rng([seed, attempt]), dyadic=seed % 2 == 0).case()
        if len(made.x["x"]):
            return made


class _Maker(RandomNodes):
    def __init__(self, rng, dyadic):
        super().__init__(rng, dyadic, axes=1 if rng.random() < 0.15 else 2)
        size = self.pick(*(_SIGNALS if self.axes == 1 else _PICTURES))
        self.input = Map("x", self.pick(1, 1, 2, 3, 3, 5), *size, quantised=True)
        self.s = Sketch(SAMPLES, self.input.channels, *self.along_axes(*size))
        self.features = {"one axis"} if self.axes == 1 else {f"side of {min(size)}"}

    def case(self):
        x = self.activate(self.norm(self.conv(self.start())))
        blocks = [self.plain, self.residual, self.mixed] * 2
        blocks += [self.branches, self.pooled, self.moved, self.tied, self.uneven]
        for _ in range(self.rng.integers(1, 5)):
            if self.chance(0.06):
                self.features.add("several outputs")
                self.s.more_outputs.append(self.pick(self.norm, self.dense)(x).name)
            block = self.pick(*blocks)
            self.features.add(block.__name__)
            x = block(x)
        self.head(x)
        return self.executed()

    def executed(self):
        mean, std = self.normalisation()
        shift, spread = (np.float32(v).reshape(-1, *[1] * self.axes) for v in (mean, std))
        pixels = {
            name: self.rng.integers(0, 256, self.s.shape).astype(np.uint8)
            for name in ("x", *self.s.more_inputs)
        }
        x = {name: (each - shift) / spread for name, each in pixels.items()}
        values = self.s.execute(**x)
        y = {name: values[name] for name in (self.s.nodes[-1].name, *self.s.more_outputs)}

        clear, ties = np.ones(SAMPLES, bool), 0
        for before, cell in self.boundaries:
            v = values[before.name].astype(np.float64)
            slack = _NEAR * np.abs(v).max()
            near = (cell(v - slack) != cell(v + slack)).reshape(SAMPLES, -1)
            if before.exact:
                ties += int(near.sum())
            else:
                clear &= ~near.any(axis=1)
        pixels, x, y = ({name: a[clear] for name, a in each.items()} for each in (pixels, x, y))
        return Case(self.s, mean, std, pixels, x, y, self.float_layers, ties, self.features)

    def normalisation(self):
        each = self.input.channels if self.axes == 2 else 1
        mean = self.pick(np.array([0.0]), np.array([128.0]), np.array([127.5]), None, None)
        if mean is None:
            mean = 120 + self.pick(np.rint, np.array)(self.noise(10, self.pick(1, each)))
        return mean, self.scale(100, self.pick(1, 1, each))

    def start(self):
        x = self.quantise(self.input, 8) if self.chance(0.5) else self.input
        if self.chance(0.1):
            self.features.add("several inputs")
            self.s.more_inputs["other"] = self.s.shape
            other = replace(self.input, name="other")
            other = self.quantise(other) if self.chance(0.5) else other
            x = self.concat([x, other]) if self.chance(0.5) else self.add(x, other)
        if self.chance(0.15):
            self.features.add("input moved")
            x = self.quantise(self.norm(self.pick(self.move, self.flatten)(x)))
        return x

    def activate(self, x):
        if self.chance(0.4):
            x = self.pick(self.bend, self.bend, self.curve)(x)
        if self.chance(0.15):
            x = self.pool(x, "MaxPool")
        if self.chance(0.9):
            x = self.quantise(x)
        return self.pick(self.bend, self.norm)(x) if self.chance(0.1) else x

    def plain(self, x):
        x = self.conv(x)
        if self.chance(0.2):
            x = self.pool(x, "MaxPool")
        return self.activate(x if self.dyadic and self.chance(0.3) else self.norm(x))

    def pooled(self, x):
        x = self.pool(x, self.pick("MaxPool", "AveragePool"))
        return self.quantise(x) if self.chance(0.5) else x

    def residual(self, x):
        body = self.norm(self.conv(x, x.channels, same=True))
        if self.chance(0.3):
            x = self.norm(self.conv(x, x.channels, same=True))
        if self.chance(0.5):
            shared = self.pick(None, self.scale(0.4))
            body, x = self.quantise(body, 4, shared), self.quantise(x, 4, shared)
        return self.activate(self.add(body, x))

    def branches(self, x):
        parts = [self.norm(self.conv(x, same=True)) for _ in range(2)]
        early = self.chance(0.6)
        if early:
            shared = self.pick(None, self.scale(0.7))
            parts = [self.quantise(part, self.pick(2, 2, 8), shared) for part in parts]
        x = self.concat(parts + [x] * self.chance(0.4))
        return x if early else self.quantise(self.norm(x))

    def mixed(self, x):
        """Quantised and float branches, which the accelerator joins if they are 32 wide."""

        def branch(finish):
            return finish(self.norm(self.conv(x, self.pick(32, 32, 32, 5), same=True)))

        finishes = [self.quantise, self.pick(self.bend, self.bend, self.norm)]
        joined = self.concat([branch(finish) for finish in self.rng.permutation(finishes)])
        if self.chance(0.2):
            joined = self.pick(self.bend, self.move, self.pooled)(joined)
        if self.chance(0.7):
            return self.plain(joined)
        return self.activate(self.add(joined, self.conv(joined, joined.channels, same=True)))

    def tied(self, x):
        """Whole sums, and slopes such as -0.3 whose products float32 rounds on to a tie."""
        x = self.quantise(x, 4, np.float32(0.25))
        channels = self.pick(1, 4, 9)
        signs = self.rng.choice([-1.0, 1.0], (channels, x.channels, *self.along_axes(1, 1)))
        x = replace(x, name=self.s.conv(x.name, signs), channels=channels, quantised=False)
        slopes = self.rng.choice([-0.3, -0.1, -0.7, -0.9, 0.3], self.each_channel(x)[1:])
        x = replace(x, name=self.s.node("PRelu", x.name, slopes))
        if self.chance(0.3):
            x = self.pool(x, "MaxPool")
        return self.quantise(x, 4, np.float32(0.25))

    def uneven(self, x):
        """Channels whose sizes differ by up to a million times, through a layer and back."""
        sizes = np.exp2(self.rng.integers(-10, 11, self.each_channel(x)))
        x = self.times(x, sizes)
        if self.chance(0.7):
            x = self.conv(x, x.channels, same=True, groups=x.channels)
        else:
            x = self.pool(x, "AveragePool")
        return self.activate(self.times(x, 1 / np.maximum(sizes, 2**-2)))

    def moved(self, x):
        if self.chance(0.6):
            return self.move(x)
        x = self.norm(self.conv(x, self.pick(1, 4, 8, 12), same=True))
        return self.quantise(self.norm(self.move(x, to_depth=x.channels == 1)))

    def head(self, x):
        if self.chance(0.2) and x.name == self.s.nodes[-1].name:
            return
        if self.chance(0.5):
            op = self.pick("GlobalAveragePool", "GlobalAveragePool", "GlobalMaxPool")
            x = replace(x, name=self.s.node(op, x.name), height=1, width=1)
        self.dense(x)
