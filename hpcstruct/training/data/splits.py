"""Keeping dev and test files out of the training data, when folders or patterns name it."""

import os
import re
import shlex
from collections.abc import Callable, Mapping
from pathlib import Path

from hpcstruct.core import notes
from hpcstruct.core.errors import bad_file
from hpcstruct.formats import paths
from hpcstruct.formats.text.sentences.origin import describe_paths
from hpcstruct.runs.progress import Progress

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SPLITS = {
    "train": {"train", "training"},
    "dev": {"dev", "devel", "development", "val", "valid", "validation", "testa"},
    "test": {"test", "testing", "testb"},
}
_Found = list[tuple[str, list[str]]]
"""Each name that the user gave, with its files."""


def files_apart(
    names: Mapping[str, list[str]], is_output: Callable[[str], bool], progress: Progress
) -> dict[str, list[str]]:
    """The files that the names of `train` and `dev` stand for.

    A folder or a pattern leaves out the other key's files, unless that would leave no data.
    """
    found = {key: [(name, paths.expand([name])) for name in names[key]] for key in names}
    for key in found:
        found[key] = _without(found[key], is_output)
    for key, other in (("train", "dev"), ("dev", "train")) if len(found) > 1 else ():
        shared = shared_files(_files(found[key]), _files(found[other]))
        found[key] = _without(found[key], set(shared).__contains__)
        if left_out := sorted(set(shared) - set(_files(found[key]))):
            progress.say(f"{key}: leaving out {describe_paths(left_out)}, which --{other} names")
    for key in found:
        for name, files in found[key]:
            _check_splits(key, name, files)
    return {key: _files(found[key]) for key in found}


def shared_files(files: list[str], others: list[str]) -> list[str]:
    """Those of `files` that are among the `others`, under any name."""
    identities = set(map(_identity, others))
    return [path for path in files if _identity(path) in identities]


def _files(found: _Found) -> list[str]:
    return [path for _, files in found for path in files]


def _without(found: _Found, is_unwanted: Callable[[str], bool]) -> _Found:
    """A file that is named in full always stays."""
    kept = [
        (name, [path for path in files if path == name or not is_unwanted(path)])
        for name, files in found
    ]
    return kept if _files(kept) else found


def _identity(path: str) -> object:
    """Links and other spellings of a path give the same."""
    try:
        status = os.stat(path)
    except OSError:
        return path
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(path)


def _check_splits(key: str, name: str, files: list[str]) -> None:
    """A pattern is the way to ask for several splits on purpose, so it is never refused."""
    if len(files) < 2:
        return
    top = os.path.commonpath(files) if paths.is_pattern(name) else name
    first: dict[str, tuple[str, str]] = {}
    for path in (os.path.relpath(each, top) for each in files):
        words = _WORD.findall(path)
        shown = {
            split: word for split in _SPLITS for word in words if word.lower() in _SPLITS[split]
        }
        if len(shown) == 1:
            first = {split: (path, word) for split, word in shown.items()} | first
    if "train" not in first or len(first) == 1:
        return
    other = first.get("test") or first["dev"]
    cause = f"it holds both {first['train'][0]} and {other[0]}"
    path, word = first.get(key, other)
    depth = "" if word in Path(path).parts[0] else "**"
    pattern = shlex.quote(os.path.join(top, depth, f"*{word}*"))
    if "test" in first and os.path.isdir(name):
        remedy = f"Name one split, as in --{key} {pattern}, or all with the pattern *"
        raise bad_file(name, f"{cause}, so scores on either would be false", remedy)
    notes.warn(f"--{key} {name}: {cause}. For one split alone, use --{key} {pattern}.")
