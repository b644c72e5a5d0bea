"""Where the files that a job names are found."""

import os
from pathlib import Path

_PACKAGE = Path(__file__).parent.parent


def sample_job() -> Path:
    """The bundled job: inside an installed package, or in a checkout's data folder."""
    installed = _PACKAGE / "sample"
    return (installed if installed.is_dir() else _PACKAGE.parent / "data/sample") / "sample.toml"


def data_folders() -> list[Path]:
    chosen = os.environ.get("HPCSTRUCT_DATA")
    return [Path(chosen), Path("data")] if chosen else [Path("data")]


def find_input(name: str, job_file: Path | None) -> str:
    """Look beside the job, here, then in the data folders. A miss is left to the reader.

    A name may end in `:PART`, which chooses among a file's arrays.
    """
    folders = [*([job_file.parent] if job_file else []), Path(), *data_folders()]
    path = os.path.expanduser(name)
    for folder in folders:
        if os.path.exists(folder / path) or os.path.isfile(folder / path.rpartition(":")[0]):
            return str(folder / path)
    return path
