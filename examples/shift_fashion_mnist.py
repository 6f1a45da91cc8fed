"""Shows Fashion-MNIST as a changed camera would: turned by 20°, dull, bright and noisy.

Writes `train.npz`, with 2,000 labelled training pictures, and `test.npz`, with the test set, for
`xnorite finetune` to adapt the demo model to them. See docs/finetune.md.
"""

from __future__ import annotations

import argparse
from pathlib import Path

import fashion_mnist
import numpy as np
from numpy.typing import NDArray
from PIL import Image

DEGREES = 20
CONTRAST = 0.6
BRIGHTNESS = 0.2 * 255
NOISE = 0.05 * 255
LABELLED = 2000


def shifted(pictures: NDArray[np.uint8], rng: np.random.Generator) -> NDArray[np.uint8]:
    turned = [Image.fromarray(p).rotate(DEGREES, Image.Resampling.BILINEAR) for p in pictures]
    seen = np.stack(turned) * CONTRAST + rng.normal(BRIGHTNESS, NOISE, pictures.shape)
    return seen.round().clip(0, 255).astype(np.uint8)


def main() -> None:
    parser = argparse.ArgumentParser(description="Write Fashion-MNIST as a changed camera sees it.")
    parser.add_argument("folder", type=Path, help="where train.npz and test.npz go")
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    for name, part, count in (("train", "train", LABELLED), ("test", "t10k", None)):
        pictures, classes = (array[:count] for array in fashion_mnist.read(part))
        np.savez(folder / f"{name}.npz", x=shifted(pictures, rng)[:, None], labels=classes)
        print(f"{folder / name}.npz: {len(classes):,} pictures")


if __name__ == "__main__":
    main()
