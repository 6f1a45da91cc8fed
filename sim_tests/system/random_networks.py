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

SAMPLES = 6
MODES = ["ROUND"] * 4 + ["HALF_UP", "HALF_DOWN", "UP", "DOWN", "CEIL", "FLOOR"]
_NEAR = 2e-6


@dataclass(frozen=True)
class Map:
    name: str
    channels: int
    height: int
    width: int
    exact: bool = True
    """Whether the executor's values are free of rounding that depends on the order of sums."""
    quantised: bool = False


@dataclass(frozen=True)
class Case:
    sketch: Sketch
    mean: np.ndarray
    std: np.ndarray
    pixels: np.ndarray
    x: np.ndarray
    y: np.ndarray
    float_layers: set
    ties: int


def case(seed):
    for attempt in itertools.count():
        maker = _Maker(np.random.default_rng([seed, attempt]), dyadic=seed % 2 == 0)
        made = maker.case()
        if len(made.x):
            return made


class _Maker:
    def __init__(self, rng, dyadic):
        self.rng, self.dyadic = rng, dyadic
        self.input = Map(
            "x", self.pick(1, 1, 2, 3, 3, 5), *self.pick((6, 6), (8, 8), (7, 9), (4, 12))
        )
        self.s = Sketch(SAMPLES, self.input.channels, self.input.height, self.input.width)
        self.float_layers = set()
        self.boundaries = []
        """For each quantiser: its input, and a function that is constant between boundaries."""

    def case(self):
        x = self.quantise(self.input, 8) if self.chance(0.5) else self.input
        x = self.activate(self.norm(self.conv(x)))
        blocks = [self.plain] * 3 + [self.residual] * 2 + [self.branches, self.pooled, self.moved]
        for _ in range(self.rng.integers(1, 5)):
            x = self.pick(*blocks)(x)
        self.head(x)

        mean, std = self.normalisation()
        pixels = self.rng.integers(0, 256, self.s.shape).astype(np.uint8)
        x = (pixels - np.float32(mean.reshape(-1, 1, 1))) / np.float32(std.reshape(-1, 1, 1))
        values = self.s.execute(x)
        clear, ties = np.ones(SAMPLES, bool), 0
        for before, cell in self.boundaries:
            v = values[before.name].astype(np.float64)
            slack = _NEAR * np.abs(v).max()
            near = (cell(v - slack) != cell(v + slack)).reshape(SAMPLES, -1)
            if before.exact:
                ties += int(near.sum())
            else:
                clear &= ~near.any(axis=1)
        y = values["y"][clear]
        return Case(self.s, mean, std, pixels[clear], x[clear], y, self.float_layers, ties)

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def chance(self, probability):
        return self.rng.random() < probability

    def scale(self, near, shape=()):
        scale = near * self.rng.uniform(0.6, 1.6, shape)
        return np.float32(np.exp2(np.rint(np.log2(scale))) if self.dyadic else scale)

    def noise(self, spread, shape):
        values = self.rng.normal(0, spread, shape)
        return np.rint(values * 8) / 8 if self.dyadic else values

    def normalisation(self):
        each = self.input.channels
        mean = self.pick(np.array([0.0]), np.array([128.0]), np.array([127.5]), None, None)
        if mean is None:
            mean = 120 + self.pick(np.rint, np.array)(self.noise(10, self.pick(1, each)))
        return mean, self.scale(100, self.pick(1, 1, each))

    def quantise(self, x, bits=None, scale=None):
        bits = bits or self.pick(1, 1, 2, 2, 2, 3, 4, 8)
        if scale is None:
            per_channel = self.chance(0.05)
            scale = self.scale(min(1, 4 / 2**bits), (1, x.channels, 1, 1) if per_channel else ())
        if bits == 1 and self.chance(0.6):
            name, cell = self.s.bipolar(x.name, scale), lambda v: v >= 0
        elif bits <= 3 and np.ndim(scale) == 0 and self.chance(0.2):
            table = np.float32(np.sort(self.noise(1, (x.channels, 2**bits - 1))))
            bias = float(scale * self.pick(0, -1, (1 - 2**bits) / 2))
            outputs = dict(out_scale=float(scale), out_bias=bias, out_dtype="FLOAT32")
            name = self.s.node("MultiThreshold", x.name, table, data_layout="NCHW", **outputs)
            cell = lambda v: (v[..., None] >= table[:, None, None]).sum(axis=-1)  # noqa: E731
        else:
            signed, mode = bits > 1 and self.chance(0.5), self.pick(*MODES)
            zero = self.pick(0, 0, 0, 1) if bits > 1 else 0
            name = self.s.quant(
                x.name, scale, bits, signed, signed and self.chance(0.5), zero, mode
            )
            half = 0.5 if mode == "ROUND" or "HALF" in mode else 0
            cell = lambda v: np.floor(np.clip(v / scale, -(2**bits), 2**bits) + half)  # noqa: E731
        self.boundaries.append((x, cell))
        return replace(x, name=name, exact=True, quantised=True)

    def weights(self, *shape):
        """The weights' name, and whether they are float."""
        spread = np.prod(shape[1:]) ** -0.5
        w = self.rng.normal(0, spread, shape)
        each = self.pick((), (shape[0],) + (1,) * (len(shape) - 1))
        bits = self.pick(1, 1, 1, 1, 1, 2, 2, 4, 8, None)
        if bits == 1:
            return self.s.bipolar(w, self.scale(spread, each)), False
        if bits is None:
            return w, True
        return self.s.quant(
            w, self.scale(4 * spread / 2**bits, each), bits, narrow=bits == 2
        ), False

    def linear(self, x, name, floating, *shape):
        if floating:
            self.float_layers.add(name)
        exact = self.dyadic and x.exact and not floating and (x.quantised or x is self.input)
        return Map(name, *shape, exact)

    def conv(self, x, channels=None, same=False):
        channels = channels or self.pick(1, 3, 4, 7, 8, 12, 16, 32, 33)
        groups = self.pick(1, 1, 1, np.gcd(channels, x.channels).item())
        kernel = self.pick((1, 1), (3, 3), (3, 3), (1, 3), (5, 3))
        stride, dilation = (1, 1), self.pick(1, 1, 1, 2)
        reach = [(k - 1) * dilation for k in kernel]
        pads = [reach[0] // 2, reach[1] // 2] * 2
        if not same and x.height > reach[0] and x.width > reach[1]:
            stride = self.pick((1, 1), (1, 1), (2, 2), (1, 2))
            pads = self.pick(pads, [0] * 4, self.rng.integers(0, 3, 4).tolist())
        w, floating = self.weights(channels, x.channels // groups, *kernel)
        bias = [self.noise(0.5, channels)] if self.chance(0.3) else []
        geometry = dict(pads=pads, strides=stride, dilations=[dilation] * 2, group=groups)
        name = self.s.conv(x.name, w, *bias, kernel_shape=kernel, **geometry)
        size = [
            (side + pads[i] + pads[i + 2] - reach[i] - 1) // stride[i] + 1
            for i, side in enumerate((x.height, x.width))
        ]
        return self.linear(x, name, floating, channels, *size)

    def norm(self, x):
        each = x.channels
        tiny = [0, 2**-6, -(2**-6)] if self.dyadic else [0, 3e-7, -1e-4]
        gamma = self.scale(1, each) * self.rng.choice([1, 1, -1], each)
        gamma = np.where(self.rng.random(each) < 0.15, self.rng.choice(tiny, each), gamma)
        statistics = self.noise(0.4, each), self.noise(0.3, each), self.scale(1, each) ** 2
        name = self.s.batch_norm(x.name, gamma, *statistics, 0.0 if self.dyadic else 1e-5)
        return replace(x, name=name, exact=x.exact and self.dyadic, quantised=False)

    def bend(self, x):
        slopes = self.noise(0.4, (x.channels, 1, 1))
        name = self.pick(
            lambda: self.s.node("Relu", x.name),
            lambda: self.s.node("Relu", x.name),
            lambda: self.s.node("Clip", x.name, -1.0, self.pick(1.0, 6.0)),
            lambda: self.s.node("LeakyRelu", x.name, alpha=float(self.scale(0.2))),
            lambda: self.s.node("PRelu", x.name, slopes),
        )()
        return replace(x, name=name, exact=x.exact and self.dyadic, quantised=False)

    def activate(self, x):
        if self.chance(0.3):
            x = self.bend(x)
        if self.chance(0.15):
            x = self.pool(x, "MaxPool")
        if self.chance(0.9):
            x = self.quantise(x)
        return self.pick(self.bend, self.norm)(x) if self.chance(0.1) else x

    def pool(self, x, op):
        window = self.pick(2, 2, 3)
        stride, pad = self.pick(1, 2), self.pick(0, 0, 1)
        if min(x.height, x.width) < window:
            return x
        extra = dict(count_include_pad=self.pick(0, 1)) if op == "AveragePool" else {}
        geometry = dict(kernel_shape=[window] * 2, strides=[stride] * 2, pads=[pad] * 4)
        name = self.s.node(op, x.name, **geometry, **extra)
        height, width = ((side + 2 * pad - window) // stride + 1 for side in (x.height, x.width))
        if op == "AveragePool":
            x = replace(x, exact=x.exact and self.dyadic and window == 2, quantised=False)
        return replace(x, name=name, height=height, width=width)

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
        name = self.s.node(self.pick("Add", "Add", "Sub"), body.name, x.name)
        exact = self.dyadic and body.exact and x.exact
        return self.activate(replace(x, name=name, exact=exact, quantised=False))

    def branches(self, x):
        parts = [self.norm(self.conv(x, same=True)) for _ in range(2)]
        early = self.chance(0.6)
        if early:
            shared = self.pick(None, self.scale(0.7))
            parts = [self.quantise(part, self.pick(2, 2, 8), shared) for part in parts]
        parts += [x] * self.chance(0.4)
        name = self.s.node("Concat", *(part.name for part in parts), axis=1)
        flags = [all(getattr(part, flag) for part in parts) for flag in ("exact", "quantised")]
        x = Map(name, sum(part.channels for part in parts), x.height, x.width, *flags)
        return x if early else self.quantise(self.norm(x))

    def moved(self, x):
        late = self.chance(0.4)
        if late:
            x = self.norm(self.conv(x, self.pick(4, 8, 12), same=True))
        c, h, w = x.channels, x.height, x.width
        order = self.rng.permutation(c).tolist()
        moves = [
            (("Gather", x.name, order), dict(axis=1), (c, h, w)),
            (("Slice", x.name, [c // 2], [c], [1]), {}, (c - c // 2, h, w)),
            (("Pad", x.name, [0, 0, 1, 0, 0, 0, 0, 2]), {}, (c, h + 1, w + 2)),
            (("Transpose", x.name), dict(perm=[0, 1, 3, 2]), (c, w, h)),
        ]
        if h * w <= 36:
            doubling = ("Resize", x.name, "", np.array([1, 1, 2, 2]))
            moves.append((doubling, dict(mode="nearest"), (c, 2 * h, 2 * w)))
        if h % 2 == 0 and w % 2 == 0 and not late:
            moves += [(("SpaceToDepth", x.name), dict(blocksize=2), (4 * c, h // 2, w // 2))] * 2
        if c % 4 == 0 and h * w <= 36:
            options = dict(blocksize=2, mode=self.pick("DCR", "CRD"))
            moves += [(("DepthToSpace", x.name), options, (c // 4, 2 * h, 2 * w))] * 2
        operands, attributes, shape = self.pick(*moves)
        x = Map(self.s.node(*operands, **attributes), *shape, x.exact, x.quantised)
        return self.quantise(self.norm(x)) if late else x

    def head(self, x):
        if self.chance(0.2):
            return
        if self.chance(0.5):
            op = self.pick("GlobalAveragePool", "GlobalAveragePool", "GlobalMaxPool")
            x = replace(x, name=self.s.node(op, x.name), height=1, width=1)
        flat = self.s.node("Flatten", x.name)
        w, floating = self.weights(self.pick(1, 10, 35), x.channels * x.height * x.width)
        self.linear(x, self.s.node("Gemm", flat, w, self.noise(1, 1), transB=1), floating, 1, 1, 1)
