"""Runs vision networks on the xnorite accelerator, its simulation or its model.

Public are the names below and the modules `blueoil`, `training`, `winograd` and `demo`.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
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

# Each is imported on first use, so that the command can take charge of Ctrl-C before NumPy loads.
_MODULES = {
    "Device": "host.api.device",
    "Model": "host.api.model",
    "Prediction": "host.tasks.prediction",
    "Result": "host.api.result",
    "XnoriteError": "host.errors",
    "load": "host.api.loading",
    "open_device": "host.api.devices",
    "predict": "host.tasks.prediction",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(_MODULES[name]), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
