"""Training with blocks so small that the bundled sample has dozens. It is also a program."""

import sys

from hpcstruct import command, train
from tests.support import SAMPLE

SIZES = {
    "hpcstruct.training.data.inputs._FEWEST_WORDS": 60,
    "hpcstruct.training.data.inputs.STORE_FROM_WORDS": 500,
    "hpcstruct.store.writing.CHUNK_BYTES": 4096,
    "hpcstruct.store.paging.CHUNK_BYTES": 4096,
    "hpcstruct.models.sequences.features.vocabulary.counting.PARTITION_PAIRS": 3000,
}
SENTENCES = [each + "\n\n" for each in (SAMPLE / "train.conllu").read_text().strip().split("\n\n")]


def shrink(monkeypatch):
    for name, size in SIZES.items():
        monkeypatch.setattr(name, size)


if __name__ == "__main__":
    import pytest

    shrink(pytest.MonkeyPatch())
    sys.exit(command.run(train.main))
