"""The seeds of a random test, of which only the first few run in the usual suite."""

import pytest


def seeds(quick, total, but=None):
    slow = [seed for seed in range(quick, total) if seed != but]
    return [*range(quick), *(pytest.param(seed, marks=pytest.mark.long) for seed in slow)]
