"""`xnorite train`: quantisation-aware training of networks made for the array.

Only this package needs PyTorch and Brevitas.
"""

SIDE_MULTIPLE = 16
"""The networks halve a picture four times."""
