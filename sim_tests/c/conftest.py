import subprocess

import pytest

from host import demo
from sim_tests.c import binding
from sim_tests.c.building import CHECKED, UNDEFINED, build
from sim_tests.command import xnorite


@pytest.fixture(scope="session")
def sdk(tmp_path_factory):
    """With both sanitisers."""
    return build(tmp_path_factory.mktemp("sdk") / "a folder", CHECKED)


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    """For ctypes, where the address sanitiser cannot go. Its board lies under `root` there."""
    folder = tmp_path_factory.mktemp("library")
    settings = f"""CPPFLAGS=-DXNR_ANSWER_SECONDS=5 -DXNR_ROOT='"{folder}/root"'"""
    build(folder, f"-O1 -Werror {UNDEFINED}", settings, "libxnorite.a")
    objects = sorted((folder / "objects/src").glob("*.o"))
    link = ["cc", "-shared", *UNDEFINED.split(), "-o", folder / "library.so", *objects, "-lm"]
    subprocess.run(link, check=True)
    return binding.Library(folder / "library.so")


@pytest.fixture(scope="session")
def device(library):
    with library.open("sim") as opened:
        yield opened


@pytest.fixture(scope="session")
def demo_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "demo.xnr"
    xnorite("compile", demo.MODEL, "-o", path)
    return path
