"""Adds single layers with random settings to a QONNX model. `random_networks` joins them up."""

from dataclasses import dataclass, replace

import numpy as np

MODES = ["ROUND"] * 4 + ["HALF_UP", "HALF_DOWN", "UP", "DOWN", "CEIL", "FLOOR"]


@dataclass(frozen=True)
class Map:
    name: str
    channels: int
    height: int
    """1 in a model of one axis."""
    width: int
    exact: bool = True
    """Whether the executor's values are free of rounding that depends on the order of sums."""
    quantised: bool = False
    """Whether it holds a quantiser's result, or the input."""


class RandomNodes:
    def __init__(self, rng, dyadic, axes):
        """`axes` is 2 for pictures and 1 for signals. The caller sets `s`, the `Sketch`."""
        self.rng, self.dyadic, self.axes = rng, dyadic, axes
        self.s = None
        self.float_layers = set()
        self.boundaries = []
        """For each quantiser: its input, and a function that is constant between boundaries."""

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

    def each_channel(self, x):
        """The shape of a constant with a value for each channel."""
        return (1, x.channels) + (1,) * self.axes

    def along_axes(self, down, across):
        return [down, across][-self.axes :]

    def geometry(self, kernel, stride, pads):
        return dict(
            kernel_shape=self.along_axes(*kernel),
            strides=self.along_axes(*stride),
            pads=self.along_axes(*pads[:2]) + self.along_axes(*pads[2:]),
        )

    def quantise(self, x, bits=None, scale=None):
        bits = bits or self.pick(1, 1, 2, 2, 2, 3, 4, 8)
        if scale is None:
            shape = self.each_channel(x) if self.chance(0.2) else ()
            scale = self.scale(min(1, 4 / 2**bits), shape)
        if bits == 1 and self.chance(0.6):
            name, cell = self.s.bipolar(x.name, scale), lambda v: v >= 0
        elif bits <= 3 and np.ndim(scale) == 0 and self.axes == 2 and self.chance(0.2):
            name, cell = self._thresholds(x, bits, scale)
        else:
            name, cell = self._rounding(x, bits, scale)
        self.boundaries.append((x, cell))
        return replace(x, name=name, exact=True, quantised=True)

    def _thresholds(self, x, bits, scale):
        table = np.float32(np.sort(self.noise(1, (x.channels, 2**bits - 1))))
        bias = float(scale * self.pick(0, -1, (1 - 2**bits) / 2))
        outputs = dict(out_scale=float(scale), out_bias=bias, out_dtype="FLOAT32")
        name = self.s.node("MultiThreshold", x.name, table, data_layout="NCHW", **outputs)
        return name, lambda v: (v[..., None] >= table[:, None, None]).sum(axis=-1)

    def _rounding(self, x, bits, scale):
        signed, mode = bits > 1 and self.chance(0.5), self.pick(*MODES)
        zero = self.pick(0, 0, 0, 1) if bits > 1 else 0
        narrow = signed and self.chance(0.5)
        name = self.s.quant(x.name, scale, bits, signed, narrow, zero, mode)
        half = 0.5 if mode == "ROUND" or "HALF" in mode else 0
        return name, lambda v: np.floor(np.clip(v / scale, -(2**bits), 2**bits) + half)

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
        scale = self.scale(4 * spread / 2**bits, each)
        return self.s.quant(w, scale, bits, narrow=bits == 2), False

    def _sums(self, x, name, floating, *shape):
        if floating:
            self.float_layers.add(name)
        return Map(name, *shape, exact=self.dyadic and x.exact and x.quantised and not floating)

    def conv(self, x, channels=None, same=False, groups=None):
        channels = channels or self.pick(1, 1, 3, 4, 7, 8, 12, 16, 32, 33)
        groups = groups or self.pick(1, 1, 1, np.gcd(channels, x.channels).item())
        kernel = self.pick((1, 1), (3, 3), (3, 3), (1, 3), (5, 3))
        if self.axes == 1:
            kernel = (1, max(kernel))
        stride, dilation = (1, 1), self.pick(1, 1, 1, 2)
        reach = [(k - 1) * dilation for k in kernel]
        pads = [reach[0] // 2, reach[1] // 2] * 2
        if not same and x.height > reach[0] and x.width > reach[1]:
            stride = self.pick((1, 1), (1, 1), (2, 2), (1, 2))
            uneven = self.rng.integers(0, 3, 4) * [self.axes - 1, 1, self.axes - 1, 1]
            pads = self.pick(pads, [0] * 4, uneven.tolist())
        w, floating = self.weights(channels, x.channels // groups, *self.along_axes(*kernel))
        bias = [self.noise(0.5, channels)] if self.chance(0.3) else []
        more = dict(dilations=[dilation] * self.axes, group=groups)
        name = self.s.conv(x.name, w, *bias, **self.geometry(kernel, stride, pads), **more)
        size = [
            (side + pads[i] + pads[i + 2] - reach[i] - 1) // stride[i] + 1
            for i, side in enumerate((x.height, x.width))
        ]
        return self._sums(x, name, floating, channels, *size)

    def dense(self, x):
        w, floating = self.weights(self.pick(1, 10, 35), x.channels * x.height * x.width)
        name = self.s.node("Gemm", self.s.node("Flatten", x.name), w, self.noise(1, 1), transB=1)
        return self._sums(x, name, floating, 1, 1, 1)

    def _stepped(self, x, name, dyadic=True):
        return replace(x, name=name, exact=x.exact and self.dyadic and dyadic, quantised=False)

    def norm(self, x):
        each = x.channels
        tiny = [0, 2**-6, -(2**-6)] if self.dyadic else [0, 3e-7, -1e-4]
        gamma = self.scale(1, each) * self.rng.choice([1, 1, -1], each)
        gamma = np.where(self.rng.random(each) < 0.15, self.rng.choice(tiny, each), gamma)
        statistics = self.noise(0.4, each), self.noise(0.3, each), self.scale(1, each) ** 2
        epsilon = 0.0 if self.dyadic else 1e-5
        return self._stepped(x, self.s.batch_norm(x.name, gamma, *statistics, epsilon))

    def times(self, x, factor):
        return self._stepped(x, self.s.node("Mul", x.name, factor))

    def bend(self, x):
        slopes = self.noise(0.4, self.each_channel(x)[1:])
        op, *operands = self.pick(
            ("Relu",),
            ("Relu",),
            ("Clip", -1.0, self.pick(1.0, 6.0)),
            ("LeakyRelu",),
            ("PRelu", slopes),
        )
        attributes = dict(alpha=float(self.scale(0.2))) if op == "LeakyRelu" else {}
        return self._stepped(x, self.s.node(op, x.name, *operands, **attributes))

    def curve(self, x):
        """A smooth function, or x times a gate, as SiLU and hard-swish are exported."""
        op = self.pick("Tanh", "Abs", "Sigmoid", "HardSigmoid")
        attributes = dict(alpha=1 / 6) if op == "HardSigmoid" else {}
        name = self.s.node(op, x.name, **attributes)
        if "Sigmoid" in op:
            name = self.s.node("Mul", x.name, name)
        return self._stepped(x, name, dyadic=op == "Abs")

    def pool(self, x, op):
        side, step, pad = self.pick(2, 2, 3), self.pick(1, 2), self.pick(0, 0, 1)
        if x.width < side:
            return x
        kernel, stride, pads = (side, side), (step, step), [pad] * 4
        if x.height < side:
            kernel, stride, pads = (1, side), (1, step), [0, pad] * 2
        extra = dict(count_include_pad=self.pick(0, 1)) if op == "AveragePool" else {}
        name = self.s.node(op, x.name, **self.geometry(kernel, stride, pads), **extra)
        height, width = (
            (size + 2 * pads[i] - kernel[i]) // stride[i] + 1
            for i, size in enumerate((x.height, x.width))
        )
        if op == "AveragePool":
            x = self._stepped(x, name, dyadic=side == 2)
        return replace(x, name=name, height=height, width=width)

    def move(self, x, to_depth=True):
        c, h, w = x.channels, x.height, x.width
        order = self.rng.permutation(c).tolist()
        pads = [0, 0, *self.along_axes(1, 0), 0, 0, *self.along_axes(0, 2)]
        moves = [
            (("Gather", x.name, order), dict(axis=1), (c, h, w)),
            (("Slice", x.name, [c // 2], [c], [1]), {}, (c - c // 2, h, w)),
            (("Pad", x.name, pads), {}, (c, h + self.axes - 1, w + 2)),
        ]
        if h * w <= 36:
            doubling = ("Resize", x.name, "", np.array([1, 1, *self.along_axes(2, 2)]))
            moves.append((doubling, dict(mode="nearest"), (c, self.axes * h, 2 * w)))
        if self.axes == 2:
            moves.append((("Transpose", x.name), dict(perm=[0, 1, 3, 2]), (c, w, h)))
        if h % 2 == 0 and w % 2 == 0 and to_depth:
            moves += [(("SpaceToDepth", x.name), dict(blocksize=2), (4 * c, h // 2, w // 2))] * 3
        if c % 4 == 0 and h * w <= 36 and self.axes == 2:
            options = dict(blocksize=2, mode=self.pick("DCR", "CRD"))
            moves += [(("DepthToSpace", x.name), options, (c // 4, 2 * h, 2 * w))] * 2
        operands, attributes, shape = self.pick(*moves)
        return Map(self.s.node(*operands, **attributes), *shape, x.exact, x.quantised)

    def flatten(self, x):
        """To a map of one pixel."""
        features = x.channels * x.height * x.width
        name = self.s.node("Reshape", x.name, [-1, features, *self.along_axes(1, 1)])
        return Map(name, features, 1, 1, x.exact, x.quantised)

    def concat(self, parts):
        return replace(
            parts[0],
            name=self.s.node("Concat", *(part.name for part in parts), axis=1),
            channels=sum(part.channels for part in parts),
            exact=all(part.exact for part in parts),
            quantised=all(part.quantised for part in parts),
        )

    def add(self, first, second):
        name = self.s.node(self.pick("Add", "Add", "Sub"), first.name, second.name)
        return self._stepped(first, name, dyadic=second.exact)
