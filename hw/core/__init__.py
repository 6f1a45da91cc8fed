"""The accelerator: one file for each stage, and no vendor primitives."""

from hw.core.core import Core

__all__ = ["Core"]
