"""Users' pictures, arrays and label files. Private to the package."""

from host.inputs.arrays import open_array
from host.inputs.pictures import pictures_in
from host.inputs.samples import Samples, open_samples, random_pixels

__all__ = ["Samples", "open_array", "open_samples", "pictures_in", "random_pixels"]
