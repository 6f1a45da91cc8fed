"""The rule that turns Yosys's cells into ALMs, M10Ks and DSPs."""

import functools
import random

import pytest

from hw.flow.packing import Resources, flip_flop_alms, pack


def cell(kind, **connections):
    return {"type": f"MISTRAL_{kind}", "connections": connections}


def lut(*nets):
    kind = "NOT" if len(nets) == 1 else f"ALUT{len(nets)}"
    return cell(kind, Q=[0], **{pin: [net] for pin, net in zip("ABCDEF", nets)})


def chain(length, first_net):
    carries = ["0", *range(first_net, first_net + length)]
    return [cell("ALUT_ARITH", CI=[i], CO=[o]) for i, o in zip(carries, carries[1:])]


@pytest.mark.parametrize(
    ("luts", "alms"),
    [
        ([], 0),
        (["abcdef", "ab"], 2),
        (["abcd", "efgh"], 1),
        (["abcde", "fgh"], 1),
        (["abcde", "fghi"], 2),
        (["abcde", "aghi"], 1),
        (["abcde", "afghi"], 2),
        (["abcde", "abfgh"], 1),
        (["abcde", "fghij", "kl", "mn"], 2),
        (["ab", "cd", "e"], 2),
    ],
)
def test_luts_share_an_alm_up_to_eight_inputs(luts, alms):
    assert pack(lut(*map(ord, inputs)) for inputs in luts).alms == alms


def test_the_pairing_is_never_better_than_the_best_one():
    @functools.cache
    def best(luts):
        if not luts:
            return 0
        first, rest = luts[0], luts[1:]
        partners = (i for i, other in enumerate(rest) if len(first | other) <= 8)
        return 1 + min([best(rest), *(best(rest[:i] + rest[i + 1 :]) for i in partners)])

    rng = random.Random(1)
    for _ in range(200):
        luts = tuple(frozenset(rng.sample(range(30), rng.choice([2, 4, 5, 5]))) for _ in range(8))
        assert best(luts) <= pack(lut(*inputs) for inputs in luts).alms <= best(luts) + 1


def test_each_carry_chain_is_rounded_up():
    assert pack([*chain(3, 10), *chain(5, 20), *chain(4, 30)]).alms == 2 + 3 + 2


def test_blocks_and_flip_flops():
    counts = {"MUL27X27": 2, "MUL18X18": 3, "MUL9X9": 3, "M10K": 4, "FF": 7}
    cells = [cell(kind) for kind, count in counts.items() for _ in range(count)]
    assert pack(cells) == Resources(alms=0, m10k=4, dsp=2 + 2 + 1, flip_flops=7)


def test_a_lut_memory_takes_ten_alms_for_twenty_bits():
    assert pack([cell("MLAB", A1ADDR=[1], B1ADDR=[2], A1EN=[3])] * 21).alms == 20


def test_only_two_flip_flops_an_alm_are_free():
    assert flip_flop_alms(Resources(alms=10, flip_flops=20)) == 0
    assert flip_flop_alms(Resources(alms=10, flip_flops=23)) == 2
