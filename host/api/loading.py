"""From a file to a model, and from a model to a .xnr file."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from host.api import pixels
from host.api.model import CompiledModel, LoadedModel, SourceModel
from host.api.stored_plan import StoredPlan
from host.errors import XnoriteError
from host.ir.graph import Graph
from host.ir.signature import Pixels
from hw.config import Config


def load(
    path: str | os.PathLike[str], mean: Any = None, std: Any = None, calibration: Any = None
) -> LoadedModel:
    """Reads a QONNX (.onnx, .onnx.gz), Blueoil (.pb), Larq (.tflite) or .xnr file.

    Pictures and uint8 arrays are pixels, and the model's input is (pixel - mean) / std. Each is
    one number or one per channel, or a dict of those by the input's name. The defaults are 0 and
    255, unless the file tells the input's range. Values that do not fit the input's quantiser give
    a warning. A .xnr file has its own.

    `calibration` is typical samples, in any form that `Device.run` takes. It permits rounding:
    float weights and float tensors become integers, so that they run on the accelerator.
    """
    if not isinstance(path, (str, os.PathLike)):
        raise XnoriteError(f"the model must be given as a path, not as {type(path).__name__}")
    path = Path(path)
    if path.suffix.lower() == ".xnr":
        model = _load_compiled(path, mean, std)
        return model if calibration is None else calibrated(model, lambda: [calibration])

    from host.importers import read_graph

    return from_graph(read_graph(path), mean, std, calibration)


def from_graph(
    graph: Graph, mean: Any = None, std: Any = None, calibration: Any = None
) -> LoadedModel:
    """All that happens to a graph between importing and lowering happens here."""
    model = SourceModel(pixels.signature_of(graph, mean, std), graph)
    if mean is not None or std is not None:  # Otherwise pixels may never come.
        model.warn_of_misfits(model.signature.usual_pixels)
    return model if calibration is None else calibrated(model, lambda: [calibration])


def calibrated(model: LoadedModel, batches: Callable[[], Iterable[Any]]) -> LoadedModel:
    """The same model with rounding. `batches` gives the samples a few at a time."""
    if not isinstance(model, SourceModel):
        raise XnoriteError(
            "a .xnr file is already compiled, and cannot be calibrated; "
            "calibrate the source model when you compile it"
        )

    from host.api.calibrated import CalibratedModel

    return CalibratedModel(model.signature, model.graph, batches)


def save(path: Path, model: LoadedModel, config: Config) -> dict[Pixels, StoredPlan]:
    """Plans the model for that core, writes it, and gives the plans."""
    from host import xnr

    plans = {}
    for each in model.variants:
        network = model.variant(each)
        try:
            plans[each] = StoredPlan.make(network, config)
        except XnoriteError:
            # The other variants may never be used. One that is will be planned, and say why not.
            if each == model.signature.usual_pixels:
                raise
    planned = {
        each: xnr.Planned(plan.executables, plan.usual_batch) for each, plan in plans.items()
    }

    variants = tuple(xnr.Variant(each, model.variant(each)) for each in model.variants)
    xnr.write(path, xnr.Compiled(model.signature, config, variants), planned)
    return plans


def _load_compiled(path: Path, mean: Any, std: Any) -> CompiledModel:
    from host import xnr

    compiled, planned = xnr.read(path)
    specs = compiled.signature.inputs
    for option, given in (("mean", mean), ("std", std)):
        for spec, wanted in zip(specs, pixels.for_each_input(option, given, specs)):
            if wanted != (stored := getattr(spec, option)):
                raise XnoriteError(
                    f"{path} was compiled for a {option} of {pixels.plain(stored)}, not {given}; "
                    f"leave the {option} out, or compile the model again"
                )
    networks = {variant.pixels: variant.network for variant in compiled.variants}
    model = CompiledModel(compiled.signature, networks, compiled.config)
    for variant, each in planned.items():
        model.plans[networks[variant]] = StoredPlan(
            compiled.config, each.executables, each.usual_batch
        )
    return model
