"""The generated denoising data: 64 x 64 binary shapes under Gaussian noise."""

import numpy as np

from hpcstruct.core.errors import bad_file
from hpcstruct.core.types import Array

NAME = "shapes"
PARTS = {"train": (40, 1), "dev": (10, 2), "test": (10, 3)}
"""Each part's image count and seed."""
SIZE = 64
NOISE = 1.0


def noisy_shapes(part: str) -> dict[str, Array]:
    """Labels y of 0 or 1, and features X = y + noise, as float32. Both are [images, 64, 64]."""
    if part not in PARTS:
        known = ", ".join(f"{NAME}:{each}" for each in PARTS)
        raise bad_file(f"{NAME}:{part}", "the generated data has no such part", f"Use {known}")
    count, seed = PARTS[part]
    random = np.random.RandomState(seed)  # NumPy promises never to change this stream.
    clean = np.array([_drawing(random) for _ in range(count)], np.uint8)
    return {"X": (clean + NOISE * random.normal(size=clean.shape)).astype(np.float32), "y": clean}


def _drawing(random: np.random.RandomState) -> Array:
    """Rotated ellipses, rectangles and diamonds; where two overlap, they cancel."""
    rows, columns = np.indices((SIZE, SIZE))
    drawing = np.zeros((SIZE, SIZE), bool)
    for _ in range(random.randint(3, 7)):
        row, column = random.uniform(0.1 * SIZE, 0.9 * SIZE, 2)
        length, breadth = random.uniform(0.08 * SIZE, 0.3 * SIZE, 2)
        turn = np.exp(1j * random.uniform(0, np.pi))
        turned = ((rows - row) + 1j * (columns - column)) * turn
        norm = (1, 2, np.inf)[random.randint(3)]
        drawing ^= np.linalg.norm([turned.real / length, turned.imag / breadth], norm, axis=0) < 1
    return drawing
