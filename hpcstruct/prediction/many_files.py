"""Labelling many files into a folder, so that the same command can finish a run that was cut."""

import dataclasses
import hashlib
import json
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hpcstruct.core.atomic import replacing
from hpcstruct.core.errors import HpcstructError, InputError, bad_file
from hpcstruct.core.guard import refuse_losses
from hpcstruct.formats.grids.image_files import SUFFIXES
from hpcstruct.formats.paths import expand, is_pattern
from hpcstruct.formats.text.reading import LINES, PLAIN_TEXT, RAW_TEXT
from hpcstruct.formats.text.sentences.corpus import counted
from hpcstruct.formats.text.unlabelled import guess_formats
from hpcstruct.models.stored import StoredModel
from hpcstruct.mpi.team import Team
from hpcstruct.prediction.labelling import Request

RECEIPTS = ".hpcstruct-done"
"""The hidden folder, within the output's, that has a receipt for each output."""

_FAILURES_SHOWN = 10
_ENDING = re.compile(r"(?<=[^/])(\.[a-zA-Z]\w{0,5})??(\.(gz|bz2|xz))?$")


@dataclass(frozen=True)
class Task:
    """One input, its output, and the receipt, which gets its digests once the output is whole."""

    input: str
    output: Path
    receipt: Path
    size: int
    reading: Mapping[str, Any]
    """The fields of its `Request` that differ from file to file."""

    def read_receipt(self) -> dict[str, object]:
        try:
            return dict(json.loads(self.receipt.read_bytes()))
        except (OSError, ValueError, TypeError):
            return {}


def digest_of(path: str | Path) -> str | None:
    """None if the file cannot be read, which whoever needs its content will report."""
    try:
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return None


def model_digest(file: Path, loaded: StoredModel) -> str:
    """It covers a parser's tagger, which may come from a file beside the parser's."""
    tagger = hashlib.sha256(loaded.tagger.weights.data).hexdigest() if loaded.tagger else ""
    return f"{digest_of(file)}{tagger}"


def is_many(given: list[str], output: str | None) -> bool:
    """Whether the output is a folder of files. A lattice's folder of images is one input."""
    first = given[0]
    if len(given) > 1 or is_pattern(first):
        return True
    if os.path.isdir(first):
        return not any(Path(name).suffix.lower() in SUFFIXES for name in expand(given))
    return bool(output and (os.path.isdir(output) or output.endswith(os.sep)))


def plan_tasks(given: list[str], request: Request, model: Path, takes_raw: bool) -> list[Task]:
    """Each output has its input's path from the deepest folder that holds all the inputs.

    For a model that `takes_raw` text, a text file is a document, and its output gets a new ending.
    """
    folder = request.output
    if not folder or folder == "-":
        raise InputError("Many files are written to a folder. Name one with -o.")
    if os.path.exists(folder) and not os.path.isdir(folder):
        raise bad_file(folder, "this is a file, but there are many inputs", "Give -o a folder")
    inputs = [file for name in given for file in _files_to_label(name, Path(folder).resolve())]
    for name in inputs:
        if not os.path.isfile(name):
            is_pipe = name == "-" or os.path.exists(name)
            cause = "a pipe cannot be one of many inputs" if is_pipe else "there is no such file"
            raise bad_file(name, cause, "Name files, folders or patterns")
    names = {os.path.abspath(name): name for name in inputs}
    folders = [os.path.abspath(name) for name in given if os.path.isdir(name)]
    root = os.path.commonpath([*map(os.path.dirname, names), *folders])
    tasks: dict[str, Task] = {}
    formats = [request.format] * len(names)
    if takes_raw and request.format is None:
        formats = guess_formats(list(names.values()), request.encoding or request.usual_encoding)
    for (path, name), format in zip(names.items(), formats, strict=True):
        relative, reading = Path(path).relative_to(root), {}
        if takes_raw and format in (RAW_TEXT, LINES, PLAIN_TEXT, "jsonl"):
            stem = _ENDING.sub("", relative.as_posix())
            reading = {
                "format": format,
                "document": os.fsencode(stem).decode(errors="backslashreplace"),
            }
            relative = Path(stem + (".jsonl" if request.spans or request.n_best else ".conllu"))
        if relative.suffix.lower() in SUFFIXES:
            relative = relative.with_suffix(".png")  # Masks are PNG files.
        places = Path(folder, relative), Path(folder, RECEIPTS, relative)
        task = Task(name, *places, os.path.getsize(path), reading)
        if (other := tasks.setdefault(os.path.realpath(task.output), task)) is not task:
            cause = f"the output of {name} would replace that of {other.input}"
            raise bad_file(task.output, cause, "Rename one of them")
    refuse_losses([task.output for task in tasks.values()], [*inputs, model])
    for task in tasks.values():
        _spare_other_file(task)
    return list(tasks.values())


def _files_to_label(name: str, home: Path) -> list[str]:
    """A folder or a pattern may take in earlier outputs, which are known by their receipts."""

    def is_output(path: Path) -> bool:
        return path.is_relative_to(home) and (home / RECEIPTS / path.relative_to(home)).is_file()

    found = expand([name])
    if home in Path(name).resolve().parents:  # Whatever is named within `home` is meant.
        return found
    return [file for file in found if not is_output(Path(file).resolve())] or found


def label_files(
    tasks: list[Task],
    label: Callable[[Request, Team], None],
    request: Request,
    model: str | None,
    team: Team,
    say: Callable[[str], None],
) -> None:
    """Label each file that is not finished. A bad file is reported after the others are done."""
    method = dataclasses.asdict(request) | {"model": model}
    del method["input"], method["output"]

    def is_finished(task: Task) -> bool:
        found = task.read_receipt()
        if found.get("method") != method | dict(task.reading) or found.get("input") != digest_of(
            task.input
        ):
            return False
        return found.get("output", "") == digest_of(task.output)

    def finish(task: Task, workers: Team) -> None:
        # The input's digest is taken first, so that a change during the work shows next time.
        facts = {
            "method": method | dict(task.reading),
            "input": workers.on_root(lambda: _begin(task)),
        }
        own = {"input": task.input, "output": str(task.output), **task.reading}
        label(dataclasses.replace(request, **own), workers)
        workers.on_root(lambda: _write_receipt(task, facts | {"output": digest_of(task.output)}))

    own = team.together(lambda: [t for t in tasks[team.rank :: team.size] if not is_finished(t)])
    left = [task for each in team.gather_to_all(own) for task in each]
    say(f"{counted(len(left), 'file')} to label; {len(tasks) - len(left):,} already finished.")
    # With fewer files than ranks, all ranks share the blocks of each file.
    workers = team if len(left) < team.size else Team()
    failures = []

    def work() -> None:
        for task in left if workers is team else _dealt(left, team.size)[team.rank]:
            try:
                finish(task, workers)
            except InputError as error:  # Any other, such as a full disk, would recur.
                failures.append(str(error))
                if workers.is_root and not task.output.exists():
                    task.receipt.unlink(missing_ok=True)

    team.together(work)
    _report(sorted({text for each in team.gather_to_all(failures) for text in each}), team)
    say(f"{request.output} has the predictions for {counted(len(tasks), 'file')}.")


def _dealt(tasks: list[Task], ranks: int) -> list[list[Task]]:
    """The largest file first, each to the rank that has the fewest bytes so far."""
    hands: list[list[Task]] = [[] for _ in range(ranks)]
    loads = [0] * ranks
    for task in sorted(tasks, key=lambda task: (-task.size, task.input)):
        rank = loads.index(min(loads))
        hands[rank].append(task)
        loads[rank] += task.size + 1
    return hands


def _spare_other_file(task: Task) -> None:
    """The output's name may be that of a user's own file, or of another input's output."""
    if not task.output.exists():
        return
    if not task.receipt.exists():
        cause = f"predict has no receipt for this file, and the output of {task.input} would"
        raise bad_file(task.output, f"{cause} replace it", "Remove it, or choose another folder")
    receipt = task.read_receipt()
    source = str(receipt.get("source", ""))
    is_other = os.path.isfile(source) and not os.path.samefile(source, task.input)
    if is_other and receipt.get("input") != digest_of(task.input):
        cause = f"this is the output of {source}, and that of {task.input} would replace it"
        raise bad_file(task.output, cause, "Give both in one command, or choose another folder")


def _begin(task: Task) -> str | None:
    """The input's digest. A receipt comes first, so that no kill leaves an output without one."""
    if not task.output.exists():
        _write_receipt(task, {})
    return digest_of(task.input)


def _write_receipt(task: Task, facts: Mapping[str, object]) -> None:
    try:
        for path in task.output, task.receipt:
            path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(task.receipt, syncs=False) as file:
            file.write(json.dumps({**facts, "source": os.path.abspath(task.input)}).encode())
    except OSError as error:
        cause = f"writing failed ({error.strerror})"
        raise HpcstructError(f"{task.output}: {cause}. Write elsewhere.") from None


def _report(failures: list[str], team: Team) -> None:
    if failures:
        lines = failures[:_FAILURES_SHOWN] + (["..."] if len(failures) > _FAILURES_SHOWN else [])
        lines.append("Any other files are labelled, and the same command will skip them.")
        team.raise_together(InputError("\n".join(lines)))
