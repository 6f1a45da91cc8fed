"""Adapts a QONNX classifier to new data: the logic of `xnorite finetune`. Private to the package.

The frozen start of the network runs on the device as an ordinary model, once for each sample. The
rest runs layer by layer, with its products on the device and the steps between them on the host.
Devices give exact integers, so the choice of device does not change the file.
"""
