import os
import signal
from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"

# A shell starts background jobs with Ctrl-C ignored, and some tests send it.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def shared():
    """The folder of reference models and vectors, which lies beside the checkout."""
    if not SHARED.is_dir():
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("the reference data in ../shared is absent")
    return SHARED


@pytest.fixture(scope="session")
def sim():
    import host

    with host.open_device("sim") as device:
        yield device
