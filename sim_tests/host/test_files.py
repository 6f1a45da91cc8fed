"""Outputs are whole or absent, and never cost the user a file."""

import os
import threading

import numpy as np
import pytest

from host import XnoriteError, files


def test_a_failure_keeps_the_old_file_and_leaves_nothing(tmp_path):
    path = tmp_path / "y.npy"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), files.growing_arrays(path, 4) as append:
        append({"y": np.zeros((2, 3))})
        raise KeyboardInterrupt
    assert os.listdir(tmp_path) == ["y.npy"] and path.read_text() == "old"


def test_an_array_grows_in_parts(tmp_path):
    y = np.arange(30, dtype=np.int8).reshape(5, 2, 3)
    with files.growing_arrays(tmp_path / "y", 5) as append:
        append({"y": np.asfortranarray(y[:3])})
        append({"y": y[3:]})
    found = np.load(tmp_path / "y")
    assert found.dtype == y.dtype and np.array_equal(found, y)


def test_links_and_permissions_survive(tmp_path):
    (tmp_path / "real").touch(0o600)
    (tmp_path / "link").symlink_to("real")
    files.write(tmp_path / "link", "new")
    assert (tmp_path / "link").is_symlink() and (tmp_path / "real").read_text() == "new"
    assert (tmp_path / "real").stat().st_mode & 0o777 == 0o600


def test_a_pipe_is_written_to_not_replaced(tmp_path):
    pipe, heard = tmp_path / "pipe", []
    os.mkfifo(pipe)
    reader = threading.Thread(target=lambda: heard.append(pipe.read_text()), daemon=True)
    reader.start()
    files.check_outputs([pipe])
    files.write(pipe, "report")
    reader.join(10)
    assert heard == ["report"] and pipe.is_fifo()


@pytest.mark.parametrize(
    ("outputs", "message"),
    [
        (["x.npy"], "also an input"),
        (["link"], "also an input"),
        (["y", "./y"], "two outputs"),
        (["."], "is a folder"),
        (["absent/y"], "does not exist"),
        (["y" * 300], "too long"),
    ],
)
def test_bad_outputs_are_refused_beforehand(tmp_path, outputs, message):
    (tmp_path / "x.npy").touch()
    (tmp_path / "link").symlink_to("x.npy")
    with pytest.raises(XnoriteError, match=message):
        files.check_outputs([tmp_path / name for name in outputs], [tmp_path / "x.npy"])
    assert sorted(os.listdir(tmp_path)) == ["link", "x.npy"]
