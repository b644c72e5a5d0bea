"""The files that a list of files, folders and patterns stands for."""

import glob
import os
import re
from collections.abc import Iterable, Iterator

from hpcstruct.core.errors import bad_file
from hpcstruct.core.notes import note

_ABOUT_THE_DATA = re.compile(r"(?i)(readme|licen[cs]e|copying)(\.(md|txt|rst))?")


def is_pattern(name: str) -> bool:
    return glob.escape(name) != name and not os.path.exists(name)


def expand(names: Iterable[str]) -> list[str]:
    """The names in their order, with each folder or pattern replaced by its files in name order.

    Folders are searched at any depth, without hidden files, READMEs and licences. A missing
    file is left for its reader to refuse.
    """
    files: list[str] = []
    for name in names:
        matches = sorted(glob.glob(name, recursive=True)) if is_pattern(name) else [name]
        # The pattern ** matches both a folder and the files in it.
        found = dict.fromkeys(file for match in matches for file in _files_in(match))
        if not found:
            cause = "no file matches this pattern" if is_pattern(name) else "this folder is empty"
            raise bad_file(name, cause, "Check the path")
        files += found
    return files


def _files_in(path: str) -> Iterator[str]:
    if not os.path.isdir(path):
        yield path
        return
    try:
        names = sorted(os.listdir(path))
    except OSError as error:
        cause = f"the folder cannot be read ({error.strerror})"
        raise bad_file(path, cause, "Check its permissions") from None
    for name in names:
        if _ABOUT_THE_DATA.fullmatch(name):
            note(f"{os.path.join(path, name)} is not read, as it is taken to describe the data.")
        elif not name.startswith("."):
            yield from _files_in(os.path.join(path, name))
