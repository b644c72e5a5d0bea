"""Labelling many files into a folder, so that the same command can finish a run that was cut."""

import dataclasses
import hashlib
import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from hpcstruct.core.errors import HpcstructError, InputError, bad_file
from hpcstruct.formats.grids.image_files import SUFFIXES
from hpcstruct.formats.output import open_output
from hpcstruct.formats.paths import expand, is_pattern
from hpcstruct.formats.text.sentences.corpus import counted
from hpcstruct.mpi.team import Team
from hpcstruct.prediction.labelling import Request

RECEIPTS = ".hpcstruct-done"
"""The hidden folder, within the output's, that has a receipt for each finished file."""

_FAILURES_SHOWN = 10


@dataclass(frozen=True)
class Task:
    """One input, its output, and the receipt that is written once the output is whole."""

    input: str
    output: Path
    receipt: Path
    size: int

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


def is_many(given: list[str], output: str | None) -> bool:
    """Whether the output is a folder of files. A lattice's folder of images is one input."""
    first = given[0]
    if len(given) > 1 or is_pattern(first):
        return True
    if os.path.isdir(first):
        return not any(Path(name).suffix.lower() in SUFFIXES for name in expand(given))
    return bool(output and (os.path.isdir(output) or output.endswith(os.sep)))


def plan_tasks(given: list[str], folder: str | None, model: Path) -> list[Task]:
    """Each output has its input's path from the deepest folder that holds all the inputs."""
    if not folder or folder == "-":
        raise InputError("Many files are written to a folder. Name one with -o.")
    if os.path.exists(folder) and not os.path.isdir(folder):
        raise bad_file(folder, "this is a file, but there are many inputs", "Give -o a folder")
    # A folder of inputs may hold the outputs of an earlier run.
    found, home = expand(given), Path(folder).resolve()
    inputs = [n for n in found if n in given or not Path(n).resolve().is_relative_to(home)] or found
    for name in inputs:
        if not os.path.isfile(name):
            is_pipe = name == "-" or os.path.exists(name)
            cause = "a pipe cannot be one of many inputs" if is_pipe else "there is no such file"
            raise bad_file(name, cause, "Name files, folders or patterns")
    names = {os.path.abspath(name): name for name in inputs}
    folders = [os.path.abspath(name) for name in given if os.path.isdir(name)]
    root = os.path.commonpath([*map(os.path.dirname, names), *folders])
    taken = {os.path.realpath(path): name for path, name in names.items()}
    taken[os.path.realpath(model)] = "the model"
    tasks = []
    for path, name in names.items():
        relative = Path(path).relative_to(root)
        if relative.suffix.lower() in SUFFIXES:
            relative = relative.with_suffix(".png")  # Masks are PNG files.
        output = Path(folder, relative)
        if other := taken.get(os.path.realpath(output)):
            cause = f"the output of {name} would replace {other}"
            raise bad_file(output, cause, "Give -o a folder apart from the inputs")
        taken[os.path.realpath(output)] = f"that of {name}"
        task = Task(name, output, Path(folder, RECEIPTS, relative), os.path.getsize(path))
        _spare_other_output(task)
        tasks.append(task)
    return tasks


def label_files(
    tasks: list[Task],
    label: Callable[[Request, Team], None],
    request: Request,
    model_digest: str | None,
    team: Team,
    say: Callable[[str], None],
) -> None:
    """Label each file that is not finished. A bad file is reported after the others are done."""
    method = dataclasses.asdict(request) | {"model": model_digest}
    del method["input"], method["output"]

    def is_finished(task: Task) -> bool:
        found = task.read_receipt()
        if found.get("method") != method or found.get("input") != digest_of(task.input):
            return False
        return found.get("output", "") == digest_of(task.output)

    def finish(task: Task, workers: Team) -> None:
        # The input's digest is taken first, so that a change during the work shows next time.
        before = workers.on_root(lambda: _prepare(task))
        label(dataclasses.replace(request, input=task.input, output=str(task.output)), workers)
        workers.on_root(lambda: _write_receipt(task, {"method": method, "input": before}))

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


def _spare_other_output(task: Task) -> None:
    """An earlier command may have given this name to the output of another input."""
    receipt = task.read_receipt()
    source = str(receipt.get("source", ""))
    is_other = os.path.isfile(source) and not os.path.samefile(source, task.input)
    if is_other and task.output.exists() and receipt.get("input") != digest_of(task.input):
        cause = f"this is the output of {source}, and that of {task.input} would replace it"
        raise bad_file(task.output, cause, "Give both in one command, or choose another folder")


def _prepare(task: Task) -> str | None:
    try:
        for path in task.output, task.receipt:
            path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        cause = f"the folder cannot be made ({error.strerror})"
        raise HpcstructError(f"{error.filename}: {cause}. Write elsewhere.") from None
    return digest_of(task.input)


def _write_receipt(task: Task, facts: dict[str, object]) -> None:
    facts |= {"source": os.path.abspath(task.input), "output": digest_of(task.output)}
    with open_output(str(task.receipt)) as file:
        file.write(json.dumps(facts).encode())


def _report(failures: list[str], team: Team) -> None:
    if failures:
        lines = [*failures[:_FAILURES_SHOWN], *["..."] * (len(failures) > _FAILURES_SHOWN)]
        lines.append("Any other files are labelled, and the same command will skip them.")
        team.raise_together(InputError("\n".join(lines)))
