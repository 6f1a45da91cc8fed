"""The RTL against the NumPy model, under the stress DDR model, in poisoned and guarded memory."""

import numpy as np
import pytest

from host.ir import reference
from hw.config import SHIPPED, TINY
from sim_tests.random_layers import random_layer, random_network
from sim_tests.rig import Rig

both_sizes = pytest.mark.parametrize("config", [TINY, SHIPPED], ids=["tiny", "shipped"])


def agree(config, seeds):
    with Rig(config, seed=seeds.start) as rig:
        for seed in seeds:
            make = random_network if seed % 2 else random_layer
            try:
                rig.check(*make(seed, config.num_pe))
            except Exception as error:
                raise AssertionError(f"seed {seed} fails") from error


@both_sizes
@pytest.mark.parametrize("first", range(0, 120, 40))
def test_a_few(config, first):
    agree(config, range(first, first + 40))


@pytest.mark.long
@both_sizes
@pytest.mark.parametrize("first", range(0, 2000, 100))
def test_two_thousand(config, first):
    agree(config, range(first, first + 100))


def test_a_trace_has_the_stored_tensors_right():
    with Rig(TINY) as rig:
        inner = 0
        for seed in range(1, 30, 2):
            network, x = random_network(seed, TINY.num_pe)
            expected, traced = reference.run(network, x, keep=True), rig.trace(network, x)
            for name, value in traced.items():
                np.testing.assert_array_equal(value, expected[name])
            inner += len(traced) - 2
    assert inner > 15
