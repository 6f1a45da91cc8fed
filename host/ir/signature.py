"""What a model takes."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Signature:
    """What a model takes. Private to the package."""

    shape: tuple[int, ...]
    """Of one sample, in the model's own axis order."""
    dtype: str
    """float32, or int8 or uint8 for a model that takes raw integers."""
    channel_axis: int | None
    """Of `shape`, if a sample is a picture with channels."""
    mean: tuple[float, ...]
    """One value, or one for each channel."""
    std: tuple[float, ...]
