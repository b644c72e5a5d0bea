"""Folders of images and masks: FOLDER/images/NAME.jpg goes with FOLDER/masks/NAME.png."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from hpcstruct.core.errors import InputError, bad_file
from hpcstruct.core.guard import refuse_losses
from hpcstruct.core.types import Array
from hpcstruct.formats.composing import nfc
from hpcstruct.formats.grids import manmade
from hpcstruct.formats.grids.base import PICTURES_PER_BLOCK, Grids, Picture
from hpcstruct.formats.grids.image_files import SUFFIXES, mask_as_png, read_image, read_mask
from hpcstruct.formats.output import check_output, open_output, refuse_terminal

_LAYOUT = "Put each image in FOLDER/images, and a mask of the same name in FOLDER/masks"


@dataclass(frozen=True)
class ImageBlock:
    path: str
    files: dict[str, Path]

    def parse(self) -> Grids:
        pictures = [Picture(name, str(f), read_image(f), None) for name, f in self.files.items()]
        return Grids(self.path, "images", pictures)


class ImageSource:
    """A folder with `images` in it, a folder of images, or one image."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._root = Path(path)
        self._files = _files_under(self._root, "images")

    def read(self) -> Grids:
        """The images with their masks."""
        if manmade.recognises(self._root):
            return Grids(self.path, "images", manmade.read_pictures(self._root, self._files))
        if not all((self._root / name).is_dir() for name in ("images", "masks")):
            raise bad_file(self.path, "there are no folders images and masks here", _LAYOUT)
        masks = _files_under(self._root, "masks")
        for name in sorted(masks.keys() ^ self._files.keys()):
            cause = "this mask has no image" if name in masks else "this image has no mask"
            raise bad_file({**masks, **self._files}[name], cause, _LAYOUT)
        pictures = [
            Picture(name, str(file), read_image(file), read_mask(masks[name]))
            for name, file in self._files.items()
        ]
        return Grids(self.path, "images", pictures)

    def blocks(self) -> Iterator[ImageBlock]:
        files = list(self._files.items())
        for first in range(0, len(files), PICTURES_PER_BLOCK):
            yield ImageBlock(self.path, dict(files[first : first + PICTURES_PER_BLOCK]))

    @contextlib.contextmanager
    def writer(self, output: str | None) -> Iterator[Callable[[dict[str, Array]], None]]:
        """Writes OUTPUT/NAME.png, or OUTPUT itself for one image, once all are predicted."""
        self._check_output(output)
        masks: dict[str, bytes] = {}
        yield lambda block: masks.update({name: mask_as_png(mask) for name, mask in block.items()})
        for name, png in masks.items():
            with open_output(f"{output}/{name}.png" if self._root.is_dir() else output) as file:
                file.write(png)

    def _check_output(self, output: str | None) -> None:
        if output in (None, "-"):
            if self._root.is_dir():
                raise InputError("Masks are written to a folder. Name one with -o.")
            refuse_terminal(output, ".png")
            return
        assert output is not None
        folder = next(iter(self._files.values())).parent.absolute()
        home = folder.parent if folder.name == "images" else self._root
        inputs = (self._root, home, home / "images", home / "masks")
        if Path(output).resolve() in [path.resolve() for path in inputs]:
            raise bad_file(output, "the output would replace the input", "Write elsewhere")
        annotated = [*self._files.values(), *(home / f"masks/{name}.png" for name in self._files)]
        if not self._root.is_dir():
            if Path(output).suffix.lower() not in ("", ".png"):
                raise bad_file(output, "a mask is written as PNG", "End its name in .png")
            return check_output(output, annotated)
        refuse_losses([f"{output}/{name}.png" for name in self._files], annotated)
        try:
            Path(output).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            cause = f"the folder for the masks cannot be made ({error.strerror})"
            raise bad_file(output, cause, "Choose another") from None


def read_masks(path: str) -> Grids:
    """A folder with `masks` in it, a folder of masks, or one mask."""
    if manmade.recognises(Path(path)):
        return ImageSource(path).read()
    files = _files_under(Path(path), "masks")
    pictures = [Picture(name, str(file), None, read_mask(file)) for name, file in files.items()]
    return Grids(path, "images", pictures)


def _files_under(root: Path, subfolder: str) -> dict[str, Path]:
    """Image files by name without the ending, sorted. Hidden files are skipped."""
    if not root.is_dir():
        return {root.stem: root}
    folder = root / subfolder if (root / subfolder).is_dir() else root
    try:
        listed = sorted(folder.iterdir())
    except OSError as error:
        cause = f"the folder cannot be read ({error.strerror})"
        raise bad_file(folder, cause, "Check its permissions") from None
    files: dict[str, Path] = {}
    for file in listed:
        name = nfc(file.stem)
        is_image = file.suffix.lower() in SUFFIXES and not name.startswith(".")
        if is_image and files.setdefault(name, file) != file:
            raise bad_file(file, f"{files[name].name} has the same name", "Remove or rename one")
    if not files:
        raise bad_file(folder, "there are no image files in this folder", _LAYOUT)
    return dict(sorted(files.items()))
