"""Labelled samples: a folder with a subfolder for each class, or arrays."""

from __future__ import annotations

import math
import re
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from host import inputs
from host.api import arrays
from host.api.model import LoadedModel
from host.errors import XnoriteError
from host.inputs import labels
from host.ir.evaluate import Array

Notice = Callable[[str], None]

_SAMPLE_KEYS = ("x", "pixels", "images", "x_train", "arr_0")
_LABEL_KEYS = ("labels", "y", "y_train", "arr_1")
_READ_AT_ONCE = 64


@dataclass(frozen=True)
class Data:
    x: Array
    classes: Array
    """Of each sample in `x`."""
    files: list[Path]
    chosen: Array
    """The samples of `x` that belong to this set."""

    def __len__(self) -> int:
        return len(self.chosen)

    @property
    def truth(self) -> Array:
        return self.classes[self.chosen]

    def batches(self, size: int) -> Iterator[Array]:
        return (self.x[self.chosen[at : at + size]] for at in range(0, len(self), size))

    def split(self, share: float, rng: np.random.Generator) -> tuple[Data, Data]:
        """The rest, and about `share` of each class; never a class's only sample."""
        held = np.zeros(len(self), bool)
        for label in np.unique(self.truth):
            members = rng.permutation(np.flatnonzero(self.truth == label))
            held[members[: min(max(1, round(share * len(members))), len(members) - 1)]] = True
        return replace(self, chosen=self.chosen[~held]), replace(self, chosen=self.chosen[held])


def gathered(batches: Iterable[Array], count: int) -> Array:
    """Joins `count` samples in a temporary file, so that memory stays flat as they grow."""
    batches = iter(batches)
    first = next(batches)
    with tempfile.TemporaryFile() as file:
        first.tofile(file)
        for batch in batches:
            batch.astype(first.dtype, copy=False).tofile(file)
        return np.asarray(np.memmap(file, first.dtype, "r", shape=(count, *first.shape[1:])))


def read(
    path: Path, listing: Path | None, model: LoadedModel, classes: int, notice: Notice
) -> Data:
    """`listing` names the classes of subfolders, or else gives each sample's true class."""
    if not path.exists():
        raise XnoriteError(f"{path} does not exist")
    if path.suffix.lower() == ".npz" and path.is_file():
        x, truth = _archive(path, model, classes)
        return Data(x, truth, [path], np.arange(len(x)))

    folders = class_folders(path)
    if folders and (loose := inputs.pictures_in(path)):
        notice(f"{path}: skipping {len(loose)} picture(s) outside the subfolders of the classes")
    samples = inputs.open_samples(folders or [path], model, notice)
    if folders:
        names = labels.read(samples, classes, notice, names=listing).names
        index = dict(zip(folders, _classes_of(folders, names, classes, notice)))
        truth = [index[file.parent] for file in samples.files]
    elif listing:
        truth = labels.read(samples, classes, notice, truth=listing).truth
    else:
        raise XnoriteError(
            f"{path} has no classes: sort the pictures into one subfolder for each class, give a "
            ".npz file with the arrays x and labels, or give each sample's class with --labels"
        )
    x = gathered((samples.read(*part) for part in samples.batches(_READ_AT_ONCE)), len(samples))
    return Data(x, np.array(truth, np.intp), samples.files, np.arange(len(x)))


def class_folders(path: Path) -> list[Path]:
    entries = sorted(path.iterdir(), key=lambda entry: entry.name) if path.is_dir() else []
    return [e for e in entries if e.is_dir() and not e.name.startswith((".", "__MACOSX"))]


def _classes_of(
    folders: list[Path], names: list[str] | None, classes: int, notice: Notice
) -> list[int]:
    """By the classes' names, or else by the numbers in the folders' names, or else in order."""
    known = [_letters(name) for name in names or ()]
    unknown = [folder for folder in folders if known.count(_letters(folder.name)) != 1]
    if not unknown:
        return [known.index(_letters(folder.name)) for folder in folders]
    found = [re.match(r"(?:class[ _-]?)?(\d+)", folder.name, re.IGNORECASE) for folder in folders]
    numbers = [int(match[1]) for match in found if match]
    if len(set(numbers)) == len(folders) and max(numbers) < classes:
        return numbers
    if names:
        raise XnoriteError(f"the folder {unknown[0]} is not named after one of {', '.join(names)}")
    if len(folders) != classes:
        raise XnoriteError(
            f"{folders[0].parent} has {len(folders)} subfolders, but the model has {classes} "
            f"classes; name the subfolders by class number, 0 to {classes - 1}, "
            "or give the model's class names with --labels"
        )
    keys = numbers if len(numbers) == len(folders) else range(classes)
    order = sorted(range(classes), key=keys.__getitem__)
    listed = ", ".join(f"{label}: {folders[at].name}" for label, at in enumerate(order))
    notice(f"the classes follow the subfolders' order ({listed}); for another, use --labels")
    return [order.index(at) for at in range(classes)]


def _letters(name: str) -> str:
    """So that the folder t-shirt_top is the class T-shirt/top."""
    return "".join(filter(str.isalnum, name.casefold()))


def _archive(path: Path, model: LoadedModel, classes: int) -> tuple[Array, Array]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            keys = [[k for k in known if k in archive] for known in (_SAMPLE_KEYS, _LABEL_KEYS)]
            if not all(keys):
                raise XnoriteError(
                    f"it must hold the arrays x and labels, but has {', '.join(archive) or 'none'}"
                )
            x, truth = (np.asarray(archive[present[0]]) for present in keys)
        count = arrays.count_samples(model.signature.inputs[0], x.shape, x.dtype, "the input")
        x = x.reshape(count, *model.input_shape)
        return x, _checked(truth, len(x), classes)
    except XnoriteError as error:
        raise XnoriteError(f"{path}: {error}") from None
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise XnoriteError(f"{path} is not a sound .npz file of numbers: {error}") from None


def _checked(truth: Array, samples: int, classes: int) -> Array:
    if truth.dtype.kind not in "biuf":
        raise XnoriteError(f"the labels must be class numbers, not {truth.dtype}")
    if truth.shape == (samples, classes) and ((truth != 0).sum(axis=1) == 1).all():
        truth = truth.argmax(axis=1)
    if math.prod(truth.shape) != samples:
        raise XnoriteError(f"there are {samples} samples, but the labels' shape is {truth.shape}")
    wrong = ~np.isin(truth, np.arange(classes))
    if wrong.any():
        raise XnoriteError(
            f"it has the label {truth[wrong][0]}, but the model's classes are 0 to {classes - 1}"
        )
    return truth.ravel().astype(np.intp)
