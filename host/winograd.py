"""Winograd convolution in float, on the host, in the Arm Compute Library's layout."""

from host.numerics.winograd import (
    conv2d,
    fastest_conv2d,
    input_transform,
    output_transform,
    weight_transform,
)

__all__ = ["conv2d", "fastest_conv2d", "input_transform", "output_transform", "weight_transform"]
