"""Kumar and Hebert's photos of man-made structure, in the folders that they are published in."""

from pathlib import Path

import numpy as np

from hpcstruct.formats.grids.base import Picture
from hpcstruct.formats.grids.image_files import read_image, read_mask

_MASKS = {
    "totalImagesTrain": "totalLabelsTrain/label{kind}_{name}.tif",
    "totalImagesTest": "totalLabelsTest/checkLabel{kind}_{name}.tif",
}
_IN_BOTH_PARTS = frozenset(
    {"138045", "15067", "174060", "228034", "243000", "243075", "251014", "292046", "382023"}
)
"""These photos are in both parts. Training omits them, so the test part keeps its usual 129."""


def recognises(folder: Path) -> bool:
    return folder.name in _MASKS and folder.is_dir()


def read_pictures(folder: Path, photos: dict[str, Path]) -> list[Picture]:
    """Label a 16 x 16 cell 255 if either mask, of edgy or of smooth structure, marks it."""
    pictures = []
    for name, photo in photos.items():
        if folder.name == "totalImagesTrain" and name in _IN_BOTH_PARTS:
            continue
        pixels = read_image(photo)
        masks = [folder.parent / _MASKS[folder.name].format(kind=k, name=name) for k in (1, 2)]
        labels = np.maximum(*map(read_mask, masks))
        is_portrait = pixels.shape[0] > pixels.shape[1]  # Such a photo's masks are transposed.
        pictures.append(Picture(name, str(photo), pixels, labels.T if is_portrait else labels))
    return pictures
