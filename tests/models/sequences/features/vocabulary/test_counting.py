from collections import Counter

import pytest

from hpcstruct import api
from tests.store.tiny import shrink
from tests.support import SAMPLE


@pytest.mark.parametrize("limit", [1, 7, 60])
def test_the_commonest_features_are_kept(tmp_path, monkeypatch, limit):
    shrink(monkeypatch)
    (template := tmp_path / "template").write_text("U:%x[0,0]\n")
    rows = (line.split("\t") for line in (SAMPLE / "train.conllu").read_text().split("\n"))
    counts = Counter(row[1] for row in rows if row[0].isdigit())
    job = {"model": "chain", "train": SAMPLE / "train.conllu", "template": template, "epochs": 1}
    tagger = api.train(**job, max_features=limit, out=tmp_path / "out")
    kept = {name[2:] for name, _, _ in tagger.named_weights()}
    assert sorted(map(counts.get, kept)) == sorted(counts.values())[-limit:]
