import pytest


@pytest.fixture
def agree(sim, tmp_path):
    from sim_tests.system.agreement import Agreement

    return Agreement(sim, tmp_path)
