"""The public names of `host`, under the name of the distribution."""

import sys

from host import (
    Device,
    Model,
    Prediction,
    Result,
    XnoriteError,
    blueoil,
    demo,
    load,
    open_device,
    predict,
    training,
    winograd,
)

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

# As `os` does for `os.path`, so that `import xnorite.training` works although this is no package.
for _module in (blueoil, demo, training, winograd):
    sys.modules[_module.__name__.replace("host", __name__, 1)] = _module
