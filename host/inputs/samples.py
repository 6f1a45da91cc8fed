"""The samples that INPUT arguments hold, read a few at a time so that memory stays flat."""

from __future__ import annotations

import bisect
import itertools
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from host.api import arrays
from host.api.model import LoadedModel
from host.errors import XnoriteError
from host.inputs import pictures

_PIXELS = np.dtype(np.uint8)


def open_array(path: Path) -> NDArray[Any]:
    """Maps a .npy file into memory. It never unpickles."""
    with path.open("rb") as file:
        head = file.read(256)
    if head.startswith(b"PK"):
        raise XnoriteError(f"{path} is an archive of arrays; save one of them with numpy.save")
    if not head.startswith(np.lib.format.MAGIC_PREFIX):
        raise XnoriteError(f"{path} is not a .npy file; save the array with numpy.save")
    if b"'|O'" in head:
        raise XnoriteError(f"{path} holds pickled objects, which are never loaded; save numbers")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            array = np.lib.format.open_memmap(path, mode="r")
    except Exception as error:  # The header is a Python literal, which can fail in many ways.
        raise XnoriteError(f"{path} is damaged or cut short: {error}") from error
    if array.size == 0:
        raise XnoriteError(f"{path} is empty: its shape is {array.shape}")
    return np.asarray(array)


def random_pixels(model: LoadedModel, samples: int) -> NDArray[np.uint8]:
    """For timing, where the values do not matter."""
    return np.random.default_rng(0).integers(0, 256, (samples, *model.input_shape), np.uint8)


@dataclass(frozen=True)
class _Source:
    path: Path
    is_picture: bool
    count: int = 1
    dtype: np.dtype[Any] = _PIXELS


class Samples:
    def __init__(
        self, sources: Sequence[_Source], model: LoadedModel, notice: Callable[[str], None]
    ) -> None:
        self._sources, self._model, self._notice = sources, model, notice
        self._starts = [0, *itertools.accumulate(source.count for source in sources)]
        self._changes: set[str] = set()

    def __len__(self) -> int:
        return self._starts[-1]

    @property
    def files(self) -> list[Path]:
        return [source.path for source in self._sources]

    def pictures(self) -> list[Path]:
        return [source.path for source in self._sources if source.is_picture]

    def not_pixels(self) -> list[Path]:
        return [source.path for source in self._sources if source.dtype != _PIXELS]

    def misnumbered(self) -> bool:
        """Whether the pictures' order differs from that of the numbers in their names."""
        paths = [str(path) for path in self.pictures()]
        padded = [re.sub(r"\d+", lambda number: number[0].zfill(20), path) for path in paths]
        return paths == sorted(paths) and padded != sorted(padded)

    def name(self, index: int) -> str:
        at = bisect.bisect(self._starts, index) - 1
        source = self._sources[at]
        return source.path.name + (f"[{index - self._starts[at]}]" if source.count > 1 else "")

    def batches(self, size: int) -> Iterator[tuple[int, int]]:
        """Ranges of at most `size` samples. None mixes pixels with the model's own input."""
        first = 0
        for _, group in itertools.groupby(self._sources, lambda source: source.dtype):
            end = first + sum(source.count for source in group)
            yield from ((start, min(start + size, end)) for start in range(first, end, size))
            first = end

    def read(self, start: int, stop: int) -> NDArray[Any]:
        """Samples on the first axis, each in the model's own shape."""
        stop = min(stop, len(self))
        span = range(bisect.bisect(self._starts, start) - 1, bisect.bisect_left(self._starts, stop))
        if len({self._sources[at].dtype == _PIXELS for at in span}) > 1:
            raise XnoriteError("the inputs mix pixels with the model's own input; give one kind")
        parts = [
            self._open(self._sources[at])[
                max(start - self._starts[at], 0) : stop - self._starts[at]
            ]
            for at in span
        ]
        x = np.concatenate(parts)
        for index, sample in enumerate(x if x.dtype != _PIXELS else (), start):
            try:
                arrays.own_input(sample[None], self._model.signature.inputs[0].dtype, "the input")
            except XnoriteError as error:
                # The model would count from the start of the batch, which means nothing to users.
                message = str(error).replace("sample 0 of the input", self.name(index))
                raise XnoriteError(message) from error
        return x

    def _open(self, source: _Source) -> NDArray[Any]:
        shape = self._model.input_shape
        if source.is_picture:
            return pictures.read(source.path, _frame(self._model), self._tell).reshape(1, *shape)
        # Mapped anew each time, since pages that were read count as memory until it is closed.
        return open_array(source.path).reshape(source.count, *shape)

    def _tell(self, path: Path, change: str) -> None:
        if change not in self._changes:
            self._changes.add(change)
            others = ", as are any others like it" if len(self.pictures()) > 1 else ""
            self._notice(f"{path.name} is {change}{others}")


def open_samples(
    paths: Sequence[Path], model: LoadedModel, notice: Callable[[str], None]
) -> Samples:
    """Checks every file's header now, so that a long run does not stop at a wrong file."""
    files = [file for path in paths for file in _files(path, notice)]
    return Samples([_source(file, model) for file in files], model, notice)


def _files(path: Path, notice: Callable[[str], None]) -> list[Path]:
    if not path.exists():
        raise XnoriteError(f"{path} does not exist")
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise XnoriteError(f"{path} is neither a file nor a folder")
    found = pictures.pictures_in(path)
    others = sorted(p.name for p in set(path.iterdir()) - set(found) if not p.name.startswith("."))
    listed = ", ".join(others[:3]) + (f" and {len(others) - 3} more" if others[3:] else "")
    if not found:
        hint = f", only {listed}; name arrays and subfolders themselves" if others else ""
        raise XnoriteError(f"the folder {path} has no pictures{hint}")
    if others:
        notice(f"{path}: skipping what is not a picture: {listed}")
    return found


def _frame(model: LoadedModel) -> pictures.Frame:
    return pictures.Frame.of(model.input_shape, model.signature.inputs[0].channel_axis)


def _source(path: Path, model: LoadedModel) -> _Source:
    if path.suffix.lower() not in (".npy", ".npz"):
        with pictures.opened(path):
            pass
        _frame(model)
        return _Source(path, is_picture=True)
    array = open_array(path)
    try:
        count = arrays.count_samples(
            model.signature.inputs[0], array.shape, array.dtype, "the input"
        )
    except XnoriteError as error:
        raise XnoriteError(f"{path}: {error}") from error
    return _Source(path, False, count, array.dtype)
