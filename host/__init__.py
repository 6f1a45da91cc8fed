"""Runs networks with 1-bit weights on the xnorite accelerator, its simulation or its model.

Public are the names below and the modules `blueoil`, `training` and `winograd`.
"""

from host.api.device import Device
from host.api.devices import open_device
from host.api.loading import load
from host.api.model import Model
from host.api.result import Result
from host.errors import XnoriteError
from host.tasks.prediction import Prediction, predict

__all__ = [
    "Device",
    "Model",
    "Prediction",
    "Result",
    "XnoriteError",
    "load",
    "open_device",
    "predict",
]
