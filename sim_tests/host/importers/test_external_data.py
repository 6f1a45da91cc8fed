"""Weights in a file beside the model are read, and no others."""

import gzip
import os

import numpy as np
import onnx
import pytest

from host import XnoriteError
from host.importers import onnx_graph, read_graph, read_onnx
from sim_tests.host.importers.files import Onnx, normal, output

X, WEIGHTS, BIAS = normal(2, 4), normal(4, 3), normal(3)


@pytest.fixture
def path(tmp_path):
    model, path = Onnx((1, 4)), tmp_path / "folder" / "m.onnx"
    bias = model.Constant(value=onnx.numpy_helper.from_array(BIAS))
    model.Gemm("x", WEIGHTS, bias)
    path.parent.mkdir()
    options = {"location": "m.onnx.data", "size_threshold": 0, "convert_attribute": True}
    onnx.save(model.proto(), path, save_as_external_data=True, **options)
    return path


def rewrite(path, **entries):
    model = onnx.load(path, load_external_data=False)
    for entry in model.graph.initializer[0].external_data:
        entry.value = str(entries.get(entry.key, entry.value))
    path.write_bytes(model.SerializeToString())


def assert_right(graph):
    np.testing.assert_allclose(output(graph, X), X @ WEIGHTS + BIAS, atol=1e-6)


def test_it_is_read_beside_a_plain_or_a_packed_model(path):
    packed = path.with_name("other.onnx.gz")
    packed.write_bytes(gzip.compress(path.read_bytes()))
    assert_right(read_graph(path))
    assert_right(read_graph(packed))


def test_a_model_to_be_written_back_holds_its_weights(path):
    model = read_onnx(path)
    path.with_name("m.onnx.data").unlink()
    assert_right(onnx_graph(model))


def test_a_cache_of_links_to_one_folder(path, tmp_path):
    for name in ("m.onnx", "m.onnx.data"):
        (tmp_path / "view").mkdir(exist_ok=True)
        (tmp_path / "view" / name).symlink_to(path.with_name(name))
    assert_right(read_graph(tmp_path / "view" / "m.onnx"))


@pytest.mark.parametrize("location", ["../w", "..\\w", "{outside}", "link", "linked_folder/w"])
def test_nothing_outside_the_folder_is_read(location, path, tmp_path):
    (tmp_path / "w").write_bytes(path.with_name("m.onnx.data").read_bytes())
    path.with_name("link").symlink_to(tmp_path / "w")
    path.with_name("linked_folder").symlink_to(tmp_path)
    rewrite(path, location=location.format(outside=tmp_path / "w"))
    with pytest.raises(XnoriteError, match="outside the model's folder"):
        read_graph(path)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "lost.data"}, "'lost.data', which is missing"),
        ({"location": "pipe"}, "not a file"),
        ({"location": "loop"}, "cannot be read"),
        ({"offset": 40}, "has 60 bytes where at least 88 are needed"),
        ({"length": 1 << 60}, "cut short"),
        ({"length": 44}, "initializer"),
        ({"offset": -1}, "damaged"),
        ({"offset": "many"}, "damaged"),
    ],
)
def test_the_cause_is_named(entries, message, path):
    os.mkfifo(path.with_name("pipe"))
    path.with_name("loop").symlink_to("loop")
    rewrite(path, **entries)
    with pytest.raises(XnoriteError, match=message):
        read_graph(path)
