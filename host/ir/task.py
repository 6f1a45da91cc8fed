"""What a model's output means: its task, its classes, and how pictures reach it."""

from __future__ import annotations

import dataclasses
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

METADATA_KEY = "xnorite.task"
"""The entry of an ONNX file's `metadata_props` that holds `Task.to_json()`."""
KINDS = ("classify", "detect", "segment")
_MAX_MASK_CLASSES = 255
_MASK_LIMITS = {"grey": 1 << 16, "palette": 1 << 8, "colour": 1 << 24}


@dataclass(frozen=True)
class MaskValues:
    """How mask files spell each class."""

    mode: str
    """grey, palette or colour."""
    values: tuple[int, ...]
    """For each class, its grey level, its index in the palette, or its colour as 0xRRGGBB."""
    colours: tuple[int, ...]
    """For each class, how it looks, as 0xRRGGBB."""
    ignored: int | None = None
    """The value of pixels that belong to no class."""

    def check(self, classes: int) -> None:
        if self.mode not in _MASK_LIMITS:
            raise ValueError(f"its masks are of the unknown kind {self.mode!r}")
        for numbers, limit in ((self.values, _MASK_LIMITS[self.mode]), (self.colours, 1 << 24)):
            fitting = all(isinstance(each, int) and 0 <= each < limit for each in numbers)
            if len(numbers) != classes or not fitting:
                raise ValueError("its masks need one value and one colour for each class")


@dataclass(frozen=True)
class Task:
    kind: str
    """One of `KINDS`."""
    classes: tuple[str, ...]
    mean: tuple[float, ...] = (0.0,)
    """One value, or one for each channel. The model's input is (pixel - mean) / std."""
    std: tuple[float, ...] = (255.0,)
    resize: str = "stretch"
    """Pictures are turned upright, then stretched to the model's size with a bilinear filter."""
    masks: MaskValues | None = None
    """For a segmenter."""
    head: str = "centres"
    """How a detector's map spells boxes; see `host.tasks.boxes`."""
    max_overlap: float = 0.5
    """Of two boxes of one class with a greater intersection over union, the weaker is dropped."""

    def to_json(self) -> str:
        return json.dumps(dataclasses.asdict(self))

    @classmethod
    def from_json(cls, text: str) -> Task:
        """Raises ValueError for anything but a sound description."""
        try:
            fields = _with_tuples(json.loads(text))
            if fields.get("masks") is not None:
                fields["masks"] = MaskValues(**_with_tuples(fields["masks"]))
            task = cls(**fields)
            task.check()
        except (TypeError, AttributeError, RecursionError) as error:
            raise ValueError(str(error)) from error
        return task

    def check(self) -> None:
        if self.kind not in KINDS:
            raise ValueError(f"its kind is {self.kind!r}, and not one of {', '.join(KINDS)}")
        if (self.resize, self.head) != ("stretch", "centres"):
            raise ValueError(f"this version cannot do {self.resize!r} with {self.head!r}")
        named = isinstance(self.classes, tuple) and all(isinstance(n, str) for n in self.classes)
        if not named or not self.classes:
            raise ValueError("its classes are not a list of names")
        if not (self.mean and self.std and all(map(math.isfinite, self.mean + self.std))):
            raise ValueError("its mean and std are not lists of numbers")
        if not 0 <= self.max_overlap <= 1:
            raise ValueError(f"its max_overlap, {self.max_overlap}, is not between 0 and 1")
        if self.kind == "segment":
            if self.masks is None:
                raise ValueError("it lacks the values of its masks")
            if len(self.classes) > _MAX_MASK_CLASSES:
                raise ValueError(f"it has over {_MAX_MASK_CLASSES} classes of pixel")
            self.masks.check(len(self.classes))

    def check_model(self, inputs: int, output_shapes: Sequence[tuple[int, ...]]) -> None:
        """Raises ValueError unless this task can be read from a model with those ends."""
        if inputs != 1 or len(output_shapes) != 1:
            raise ValueError("it is for a model with one input and one output")
        (shape,), classes = output_shapes, len(self.classes)
        if self.kind == "classify":
            fits = math.prod(shape) == classes
        else:
            fits = len(shape) == 3 and shape[0] == classes + 4 * (self.kind == "detect")
        if not fits:
            raise ValueError(f"an output of shape {shape} cannot {self.kind} {classes} classes")


def _with_tuples(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: tuple(each) if isinstance(each, list) else each for key, each in fields.items()}
