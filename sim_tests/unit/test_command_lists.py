"""The whole core against the plain meaning of its commands."""

import numpy as np
import pytest

from hw import isa
from hw.config import SHIPPED, TINY
from hw.registers import Control, Fault, Register, Status
from hw.sim import Ddr, Simulator
from sim_tests.unit.machine import Machine
from sim_tests.unit.random_commands import RandomList

BASE = 0x2000_0000


def run_on_the_core(config, ddr, memory, list_at, commands):
    encoded = np.frombuffer(b"".join(command.encode() for command in commands), np.uint64)
    memory[list_at:][: len(encoded)] = encoded
    core = Simulator(config, ddr, memory.view(np.uint8), BASE)
    core.write(Register.WINDOW_BASE, BASE)
    core.write(Register.WINDOW_SIZE, memory.nbytes)
    core.write(Register.LIST_OFFSET, list_at * isa.QWORD_BYTES)
    core.write(Register.LIST_LENGTH, len(commands))
    core.write(Register.CONTROL, Control(start=1).pack())
    assert core.run(1_000_000)
    assert Status.unpack(core.read(Register.STATUS)).fault == Fault.NONE
    assert core.read(Register.CONVS_DONE) == sum(isinstance(c, isa.Conv) for c in commands)
    core.close()


@pytest.mark.parametrize(
    ("config", "seed"),
    [
        *(pytest.param(TINY, seed, id=f"tiny-{seed}") for seed in range(16)),
        *(pytest.param(SHIPPED, seed, id=f"shipped-{seed}") for seed in range(4)),
        *(
            pytest.param(config, seed, id=f"{name}-{seed}", marks=pytest.mark.long)
            for name, config in (("tiny", TINY), ("shipped", SHIPPED))
            for seed in range(16, 80)
        ),
    ],
)
def test_random_lists_do_what_their_commands_say(config, seed):
    made = RandomList(config, seed, convs=20)
    list_at = made.place(len(made.commands) * 2 * isa.COMMAND_BEATS)
    expected = made.memory.copy()
    machine = Machine(config, expected)
    for command in made.commands:
        machine.run(command)
    run_on_the_core(
        config, Ddr(stress=seed % 4 == 3, seed=seed), made.memory, list_at, made.commands
    )

    wrong = ((made.memory ^ expected) & made.defined)[:list_at]
    for index, command in enumerate(made.commands):
        if isinstance(command, isa.Store):
            assert not wrong[command.address :][: command.run].any(), made.commands[index - 1]
    assert not wrong.any()
