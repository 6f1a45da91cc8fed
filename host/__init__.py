"""Runs networks with 1-bit weights on the xnorite accelerator, its simulation or its model.

Public are the names below and the modules `blueoil`, `training` and `winograd`.
"""

from host.api.loading import load
from host.api.model import Model
from host.errors import XnoriteError
from host.runtime.device import Device, Result
from host.runtime.devices import open_device

__all__ = ["Device", "Model", "Result", "XnoriteError", "load", "open_device"]
