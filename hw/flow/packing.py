"""Packs the cells of Yosys's `synth_intel_alm` into the ALMs, M10Ks and DSPs of a Cyclone V.

The rule: a 6-input LUT takes an ALM; two smaller LUTs share one if they have at most 8 distinct
inputs; a carry chain takes half an ALM a cell, rounded up; up to two flip-flops an ALM are free.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from math import ceil
from typing import Any, NamedTuple

Cell = dict[str, Any]
"""As in Yosys's JSON netlist."""

FLIP_FLOPS_PER_ALM = 2
_ALM_INPUTS = 8
_SMALL_LUTS = ("MISTRAL_NOT", *(f"MISTRAL_ALUT{inputs}" for inputs in range(2, 6)))
_MULTIPLIERS_PER_DSP = {"MISTRAL_MUL27X27": 1, "MISTRAL_MUL18X18": 2, "MISTRAL_MUL9X9": 3}
_MLAB_BITS, _MLAB_ALMS = 20, 10


class Resources(NamedTuple):
    alms: int = 0
    m10k: int = 0
    dsp: int = 0
    flip_flops: int = 0


def total(parts: Iterable[Resources]) -> Resources:
    return Resources(*map(sum, zip(*parts)))


def pack(cells: Iterable[Cell]) -> Resources:
    """Flip-flops are counted, but charged only over a whole design: see `flip_flop_alms`."""
    kinds: dict[str, list[Cell]] = defaultdict(list)
    for cell in cells:
        kinds[cell["type"]].append(cell["connections"])
    alms = (
        len(kinds["MISTRAL_ALUT6"])
        + _paired_luts([_inputs(lut) for kind in _SMALL_LUTS for lut in kinds[kind]])
        + _carry_chains(kinds["MISTRAL_ALUT_ARITH"])
        + _lut_memories(kinds["MISTRAL_MLAB"])
    )
    dsp = sum(ceil(len(kinds[kind]) / share) for kind, share in _MULTIPLIERS_PER_DSP.items())
    return Resources(alms, len(kinds["MISTRAL_M10K"]), dsp, len(kinds["MISTRAL_FF"]))


def flip_flop_alms(design: Resources) -> int:
    """The ALMs needed for flip-flops alone, once those beside the logic have run out."""
    return max(0, ceil(design.flip_flops / FLIP_FLOPS_PER_ALM) - design.alms)


def _inputs(lut: Cell) -> frozenset[int]:
    return frozenset(nets[0] for port, nets in lut.items() if port != "Q")


def _paired_luts(luts: list[frozenset[int]]) -> int:
    """Pairs greedily, so the count is that of a packing that exists, if not of the best one."""
    readers: dict[int, set[int]] = defaultdict(set)
    for index, inputs in enumerate(luts):
        for net in inputs:
            readers[net].add(index)

    # Only a LUT of five inputs can be refused by a partner; a neighbour of four or five may fit.
    unpaired = set(range(len(luts)))
    for partner_size in (5, 4):
        for index, inputs in enumerate(luts):
            if len(inputs) != 5 or index not in unpaired:
                continue
            partners = (
                other
                for net in sorted(inputs, key=lambda net: len(readers[net]))
                for other in readers[net]
                if other != index
                and len(luts[other]) == partner_size
                and len(inputs | luts[other]) <= _ALM_INPUTS
            )
            partner = next(partners, None)
            for taken in () if partner is None else (index, partner):
                unpaired.remove(taken)
                for net in luts[taken]:
                    readers[net].remove(taken)

    sizes = Counter(len(luts[index]) for index in unpaired)
    narrow = len(unpaired) - sizes[5] - sizes[4]
    alone = max(0, sizes[5] - narrow)
    return (len(luts) - alone + 1) // 2 + alone


def _carry_chains(cells: list[Cell]) -> int:
    driver = {cell["CO"][0]: index for index, cell in enumerate(cells) if cell.get("CO")}
    follower = {driver[c["CI"][0]]: index for index, c in enumerate(cells) if c["CI"][0] in driver}
    alms = 0
    for index in set(range(len(cells))) - set(follower.values()):
        length = 1
        while index in follower:
            index, length = follower[index], length + 1
        alms += ceil(length / 2)
    return alms


def _lut_memories(cells: list[Cell]) -> int:
    """Each cell is one bit wide; those with the same addresses and enable share an MLAB."""
    widths = Counter((*cell["A1ADDR"], *cell["B1ADDR"], *cell["A1EN"]) for cell in cells)
    return sum(ceil(width / _MLAB_BITS) * _MLAB_ALMS for width in widths.values())
