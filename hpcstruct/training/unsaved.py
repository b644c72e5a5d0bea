"""Training without a folder: nothing is written, and the best weights stay in memory."""

from typing import Any, Self

from hpcstruct.runs.folder import RunFolder


class NoFolder(RunFolder):
    """A folder that holds nothing and discards what it is given."""

    def __init__(self) -> None:
        pass

    def __enter__(self) -> Self:
        return self

    def _ignore(self, *_: Any, **__: Any) -> Any:
        return None

    __exit__ = require_space = holds = clear = write_metrics = _ignore
    load_checkpoint = save_checkpoint = save_tree = _ignore
