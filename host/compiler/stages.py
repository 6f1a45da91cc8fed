"""Orders a network into the fewest launches, with the host's operations between them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Union

from host.compiler.fuse import fuse
from host.compiler.jobs import Job
from host.errors import XnoriteError
from host.ir import network as net
from host.target import limits
from host.target.layout import TensorLayout


@dataclass(frozen=True, eq=False)
class Launch:
    jobs: list[Job]
    inputs: list[TensorLayout]
    outputs: list[TensorLayout]


Stage = Union[net.HostOp, Launch]


def check(network: net.Network) -> None:
    for op in network.ops:
        if not isinstance(op, net.HostOp) and (why := limits.why_unsupported(op, network.tensors)):
            raise XnoriteError(f"the accelerator cannot run layer {op.name!r}: {why}")


def stages(network: net.Network, keep: bool = False) -> list[Stage]:
    """With `keep`, every map that a launch stores is among its outputs."""
    check(network)
    # Even turns are the host's, and odd ones the accelerator's.
    turns = dict.fromkeys(network.inputs, 0)
    for op in network.ops:
        earliest = max((turns[name] for name in op.inputs), default=0)
        host_turn = earliest % 2 == 0
        turns[op.output] = earliest if host_turn == isinstance(op, net.HostOp) else earliest + 1

    result: list[Stage] = []
    for turn in sorted(set(turns.values())):
        ops = [op for op in network.ops if turns[op.output] == turn]
        if turn % 2 == 0:
            result += [op for op in ops if isinstance(op, net.HostOp)]
            continue
        later = {name for op in network.ops if turns[op.output] > turn for name in op.inputs}
        wanted = [op.output for op in ops if op.output in later or op.output in network.outputs]
        jobs, outputs = fuse(ops, network.tensors, wanted)
        made = dict.fromkeys(job.output for job in jobs)
        inputs = dict.fromkeys(read for job in jobs for read in job.reads if read not in made)
        if jobs:
            result.append(Launch(jobs, list(inputs), list(made) if keep else outputs))
    return result
