import gzip
import lzma

import pytest

from tests.store.tiny import SENTENCES


@pytest.fixture
def folder(tmp_path):
    """The sample's training data in files that were saved in different ways."""
    root = tmp_path / "parts"
    (root / "b").mkdir(parents=True)
    texts = ["".join(SENTENCES[a:b]) for a, b in ((0, 1), (1, 30), (30, 35), (35, 120), (120, 999))]
    (root / "a1.conllu").write_text(texts[0].rstrip())
    (root / "a2.conllu.gz").write_bytes(gzip.compress(texts[1].encode()))
    (root / "a3.empty").touch()
    (root / "b/1.conllu").write_text(texts[2].replace("\n", "\r\n"), "utf-16", newline="")
    (root / "b/2.conllu").write_text(texts[3].replace("\n", "\r\n"), "utf-8-sig", newline="")
    (root / "c.xz").write_bytes(lzma.compress(texts[4].encode()))
    (root / ".hidden").write_text("not data")
    return root
