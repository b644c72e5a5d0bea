"""Where the files that a job names are found."""

import glob
import os
import shlex
from pathlib import Path

from hpcstruct.core.errors import bad_file
from hpcstruct.corpora.pinned import corpus_holding
from hpcstruct.formats.paths import is_pattern

_PACKAGE = Path(__file__).parents[2]


def sample_job() -> Path:
    """The bundled job: inside an installed package, or in a checkout's data folder."""
    installed = _PACKAGE / "sample"
    return (installed if installed.is_dir() else _PACKAGE.parent / "data/sample") / "sample.toml"


def data_folders() -> list[Path]:
    chosen = os.environ.get("HPCSTRUCT_DATA")
    return [Path(chosen), Path("data")] if chosen else [Path("data")]


def find_input(name: str, job_file: Path | None) -> str:
    """Look beside the job, here, then in the data folders. Most misses are the reader's.

    A name may end in `:PART`, which chooses among a file's arrays.
    """
    folders = [*([job_file.parent] if job_file else []), Path(), *data_folders()]
    path = os.path.expanduser(name)
    for folder in folders:
        if os.path.exists(folder / path) or os.path.isfile(folder / path.rpartition(":")[0]):
            return str(folder / path)
        pattern = os.path.join(glob.escape(str(folder)), path) if folder != Path() else path
        if is_pattern(path) and next(glob.iglob(pattern, recursive=True), None):
            return pattern
    _refuse_unfetched(path)
    return path


def _refuse_unfetched(path: str) -> None:
    if corpus := corpus_holding(path):
        command, home = f"hpcstruct fetch {corpus.name}", Path(path).parent.parent
        if home not in (Path(), data_folders()[0]):
            command = f"HPCSTRUCT_DATA={shlex.quote(str(home))} {command}"
        raise bad_file(path, "there is no such file", f"Download the corpus with `{command}`")
