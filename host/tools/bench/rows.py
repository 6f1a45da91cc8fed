"""What the benchmark counts cycles for: the work, the peer's published time, and the target."""

from __future__ import annotations

from dataclasses import dataclass

from host.tools.bench import layers
from host.tools.bench.layers import Layer
from host.training.benchmark import BACKWARD_TARGET_CYCLES
from hw.config import SHIPPED

MEGABYTES_PER_SECOND = (1200, 800)
"""The DDR models that are run. The targets are for the first."""

SOURCES = {
    "blueoil": "https://github.com/blue-oil/blueoil/blob/master/docs/specification/network.md",
    "bisenet": "https://github.com/blue-oil/blueoil/pull/886",
    "finn-latency": "https://search.napstic.cn/literature/periodical/010dnxx202501012"
    " (a CIFAR-10 network that is probably CNV-W1A1)",
    "finn-rate": "https://github.com/Xilinx/BNN-PYNQ/blob/d84f6e8/notebooks/"
    "CNV-QNN_Cifar10_Testset.ipynb",
}
LMNET = "blueoil/models/lmnet_quantize_cifar10.pb"
CNV = "qonnx/models/cnv_w1a2.onnx.gz"
_SHARE_OF_PEAK = 0.85


@dataclass(frozen=True)
class Peer:
    name: str
    microseconds: float
    source: str


@dataclass(frozen=True)
class Row:
    """Layers that each run alone, or a trained model, or else the backward passes."""

    name: str
    work: str
    limit: int
    """The roofline of 8,192 MACs and 12 DDR bytes a cycle."""
    target: int
    peer: Peer | None = None
    layers: tuple[Layer, ...] = ()
    model: str | None = None
    """Within the folder of models."""
    samples: int = 1


def _tca(microseconds: list[int], source: str) -> Peer:
    inside = sum(time - layers.TCA_DRIVER_MICROSECONDS for time in microseconds)
    return Peer("TCA at 150 MHz", inside, SOURCES[source])


def _blueoil(name: str, network: str, limit: int, target: int, source: str = "blueoil") -> Row:
    timed = [(layer, time) for layer, times in layers.TCA_MICROSECONDS[network] for time in times]
    peer = _tca([time for _, time in timed], source)
    shapes = tuple(layer for layer, _ in timed)
    return Row(name, f"{network}'s {len(shapes)} layers", limit, target, peer, shapes)


def _other(layer: Layer) -> Row:
    limit = layer.macs // SHIPPED.macs_per_cycle
    return Row("peak", str(layer), limit, int(limit / _SHARE_OF_PEAK), layers=(layer,))


_LARGE_ON_TCA = _tca([min(dict(layers.TCA_MICROSECONDS["LmSegnetV1"])[layers.LARGE])], "blueoil")

ROWS = (
    Row("large", str(layers.LARGE), 194_400, 200_500, _LARGE_ON_TCA, (layers.LARGE,)),
    _blueoil("lmnet-layers", "LmnetV1", 18_500, 25_000),
    _blueoil("yolo-layers", "LMFYolo", 164_300, 205_000),
    _blueoil("segnet-layers", "LmSegnetV1", 1_707_000, 1_940_000),
    _blueoil("bisenet-layers", "LMBiSeNet", 295_400, 350_000, "bisenet"),
    Row(
        "lmnet",
        "LMNet, one picture",
        18_700,
        22_000,
        Peer("Blueoil, ARM included", 6769, SOURCES["blueoil"]),
        model=LMNET,
    ),
    Row(
        "cnv",
        "CNV-W1A2, one picture",
        17_600,
        21_000,
        Peer("FINN on a PYNQ-Z2", 1580, SOURCES["finn-latency"]),
        model=CNV,
    ),
    Row(
        "cnv-batch",
        "CNV-W1A2, each of 16 pictures",
        10_700,
        12_500,
        Peer("FINN, 3,050 a second", 1e6 / 3050, SOURCES["finn-rate"]),
        model=CNV,
        samples=16,
    ),
    *map(_other, layers.OTHER_LARGE),
    Row("backward", "dx and dw: 32x32, 64 to 64, 3x3", 64_600, BACKWARD_TARGET_CYCLES),
)
