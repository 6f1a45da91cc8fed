"""Holds a lowered network to the promises that the compiler relies on."""

import dataclasses

import numpy as np

from host.ir import bounds, reference
from host.ir import network as net
from host.target.limits import INT32, why_unsupported


def run_checked(model, x):
    """The output of a model that has one, from the reference."""
    (y,) = checked_outputs(model, x)
    return y


def checked_outputs(model, x):
    [(network, inputs, _)] = model.prepare(x)
    values = reference.run(network, *inputs, keep=True)
    places = {}
    for op in network.ops:
        tensor, y, hosted = (
            network.tensors[op.output],
            values[op.output],
            isinstance(op, net.HostOp),
        )
        assert y.shape[1:] == tensor.shape, op.name
        assert places.setdefault(op.name, hosted) == hosted, op.name
        if tensor.bounds:
            assert y.dtype == np.int32, op.name
            assert tensor.bounds[0] <= y.min() and y.max() <= tensor.bounds[1], op.name
        if hosted:
            assert op.why
        else:
            assert why_unsupported(op, network.tensors) is None
            _check_fields(op, [values[name] for name in op.inputs])
    return [values[name] for name in network.outputs]


def _check_fields(op, inputs):
    if isinstance(op, net.Threshold):
        assert op.table.dtype == np.int64 and (np.diff(op.table) >= 0).all()
    if isinstance(op, net.Scale):
        assert op.multipliers.dtype == op.bias.dtype == np.int64
        assert np.abs(op.multipliers).max() < 1 << 23 and np.abs(op.bias).max() <= INT32[1]
        assert all(0 <= shift <= 31 for shift in op.shifts)
        seen = [np.stack([x.min(axis=(0, 1, 2)), x.max(axis=(0, 1, 2))]) for x in inputs]
        if len(inputs) == 1:
            before_relu = dataclasses.replace(op, relu=False)
            assert np.abs(bounds.ranges(before_relu, np.int64(seen))).max() <= INT32[1]
