"""A loaded model, and the checks on what it is given."""

from __future__ import annotations

import math
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from host.errors import XnoriteError
from host.ir.graph import Graph
from host.ir.network import Network
from host.ir.signature import Signature
from hw.config import Config

if TYPE_CHECKING:
    from host.lowering import Lowered

__all__ = ["Model", "load"]

_GAIN_STEP = 8.0


class Model:
    """A network that any device can run. `host.load` makes one."""

    def __init__(
        self,
        signature: Signature,
        graph: Graph | None = None,
        networks: dict[bool, Network] | None = None,
        config: Config | None = None,
    ) -> None:
        """Takes a graph, or from a .xnr file both networks, keyed by whether they take pixels."""
        self._signature, self._graph, self._config = signature, graph, config
        self._networks = networks or {}
        self._folds: dict[tuple[bool, float], Lowered] = {}

    @property
    def mean(self) -> float | tuple[float, ...]:
        """The model's input is (pixel - mean) / std."""
        return _plain(self._signature.mean)

    @property
    def std(self) -> float | tuple[float, ...]:
        return _plain(self._signature.std)

    @property
    def input_shape(self) -> tuple[int, ...]:
        """Of one sample, in the model's own axis order."""
        return self._signature.shape

    @property
    def _channel_axis(self) -> int | None:
        return self._signature.channel_axis

    def __repr__(self) -> str:
        return f"<Model: input {_spell(self.input_shape)}, mean {self.mean}, std {self.std}>"

    def _network(self, pixels: bool) -> Network:
        return self._networks[pixels] if self._graph is None else self._fold(pixels).network

    def _fold(self, pixels: bool, gain: float = 1.0) -> Lowered:
        from host.lowering import lower_graph

        assert self._graph is not None
        if (pixels, gain) not in self._folds:
            self._folds[pixels, gain] = lower_graph(self._graph, self._signature, pixels, gain)
        return self._folds[pixels, gain]

    def _gain(self, x: NDArray[Any]) -> float:
        """Roughly how many times larger than normalised pixels an input is; at least 1."""
        mean, std = np.array(self._signature.mean), np.array(self._signature.std)
        usual = (np.maximum(np.abs(mean), np.abs(255 - mean)) / std).max()
        excess = max(float(x.max()), -float(x.min()), usual) / usual
        return _GAIN_STEP ** math.floor(math.log(excess, _GAIN_STEP))

    def _count(self, x: NDArray[Any]) -> int:
        """The samples in `x`. It checks the shape and the type, and reads no values."""
        if x.dtype.kind not in "biuf":
            raise XnoriteError(f"the input must hold real numbers, not {x.dtype}")
        if x.size == 0:
            raise XnoriteError(f"the input is empty: its shape is {x.shape}")
        # Axes of length 1 say nothing about the order of the values.
        if _squeezed(x.shape) == _squeezed(self.input_shape):
            return 1
        if x.ndim and _squeezed(x.shape[1:]) == _squeezed(self.input_shape):
            return len(x)
        reordered = sorted(x.shape[-len(self.input_shape) :]) == sorted(self.input_shape)
        raise XnoriteError(
            f"the input has the shape {x.shape}, but the model takes samples of shape "
            f"{self.input_shape}" + ("; transpose the axes to that order" if reordered else "")
        )

    def _prepare(self, x: Any) -> tuple[Network, NDArray[Any]]:
        """Checks `x`, gives it a batch axis, and picks the network that takes it."""
        try:
            x = np.asarray(x)
        except ValueError:
            raise XnoriteError("the input is not a rectangular array") from None
        x = x.reshape(self._count(x), *self.input_shape)
        if x.dtype == np.uint8:
            return self._network(True), x
        x = _own_input(x, self._signature.dtype)
        if self._graph is not None and self._fold(False).probed and x.dtype == np.float32:
            return self._fold(False, self._gain(x)).network, x
        return self._network(False), x


def load(path: str | os.PathLike[str], mean: Any = None, std: Any = None) -> Model:
    """Reads a QONNX (.onnx, .onnx.gz), Blueoil (.pb), Larq (.tflite) or .xnr file.

    Pictures and uint8 arrays are pixels, and the model's input is (pixel - mean) / std. Each is
    one number or one per channel; the defaults are 0 and 255. A .xnr file has its own.
    """
    if not isinstance(path, (str, os.PathLike)):
        raise XnoriteError(f"the model must be given as a path, not as {type(path).__name__}")
    path = Path(path)
    if path.suffix.lower() != ".xnr":
        from host.importers import read_graph

        return from_graph(read_graph(path), mean, std)

    from host import xnr

    model = xnr.read(path)
    for name, given, stored in (("mean", mean, model.mean), ("std", std, model.std)):
        if given is not None and _plain(_numbers(name, given)) != stored:
            raise XnoriteError(
                f"{path} was compiled for a {name} of {stored}, not {given}; "
                f"leave the {name} out, or compile the model again"
            )
    return model


def from_graph(graph: Graph, mean: Any = None, std: Any = None) -> Model:
    shape = graph.shapes[graph.input]
    axis = _channel_axis(graph)
    # Raw integers with no scale of their own can only be the pixels themselves.
    raw = graph.input_dtype != "float32" and graph.input_quantisation is None
    mean = 0 if mean is None else mean
    std = (1 if raw else 255) if std is None else std
    means, stds = _numbers("mean", mean), _numbers("std", std)
    channels = 1 if axis is None else shape[axis]
    for name, values, given in (("mean", means, mean), ("std", stds, std)):
        if np.size(given) not in (1, channels):
            raise XnoriteError(
                f"{name} has {np.size(given)} values, but the model's {_spell(shape)} input has "
                f"{channels} channel{'s' * (channels > 1)}"
            )
        if max(map(abs, values)) > 1e12:
            raise XnoriteError(f"{name} is too large: {given}")
    if min(stds) < 1e-12:
        raise XnoriteError(f"std must be above 0, not {std}")
    return Model(Signature(shape, graph.input_dtype, axis, means, stds), graph)


def _channel_axis(graph: Graph) -> int | None:
    layout: Any = graph.nodes[0]
    shape, (height, width, channels) = graph.shapes[graph.input], graph.shapes[layout.output]
    if len(shape) != 3:
        return None
    first, last = shape == (channels, height, width), shape == (height, width, channels)
    if first != last:
        return 0 if first else 2
    if first:
        return 2 if list(layout.axes) == sorted(layout.axes) else 0
    # The model flattens the picture at once, so only the sizes can tell.
    return 0 if shape[0] <= shape[2] else 2


def _numbers(name: str, given: Any) -> tuple[float, ...]:
    try:
        values = np.asarray(given, np.float64).ravel()
    except (TypeError, ValueError):
        values = np.empty(0)
    if values.size == 0 or not np.isfinite(values).all():
        raise XnoriteError(f"{name} must be a finite number, or one per channel, not {given!r}")
    return tuple(values[: 1 if (values == values[0]).all() else None].tolist())


def _own_input(x: NDArray[Any], dtype: str) -> NDArray[Any]:
    if dtype == "float32":
        with np.errstate(over="ignore"):
            converted = x.astype(np.float32, copy=False)
        wrong, wanted = ~np.isfinite(converted), "finite float32 numbers"
    else:
        limits = np.iinfo(dtype)
        wrong = ~((x >= limits.min) & (x <= limits.max) & (np.floor(x) == x))
        wanted = f"raw {dtype} values: whole numbers from {limits.min} to {limits.max}"
    if wrong.any():
        at = np.unravel_index(wrong.argmax(), x.shape)
        raise XnoriteError(
            f"sample {at[0]} of the input holds {x[at]} at {[int(i) for i in at[1:]]}, "
            f"but the model takes {wanted}"
        )
    return x.astype(dtype, copy=False)


def _plain(values: tuple[float, ...]) -> float | tuple[float, ...]:
    return values[0] if len(values) == 1 else values


def _squeezed(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size != 1]


def _spell(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape))
