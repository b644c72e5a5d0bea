"""A corpus project on EWT: how well confidence finds errors, and what adapting to a genre gains."""

import re
from pathlib import Path

import numpy as np

from benchmarks import harness
from benchmarks.splits import split_of
from hpcstruct import api

GENRE, NEW_SENTENCES = "reviews", 200
_WORD = re.compile(r"^\d+\t.*", re.MULTILINE)


def _words(path: Path) -> list[list[str]]:
    return [line.split("\t") for line in _WORD.findall(path.read_text("utf-8"))]


def confidence(work: Path) -> None:
    data = split_of("en_ewt", work)
    model = api.load(harness.default_pipeline(data.train, data.dev))
    model.predict_file(data.test, work / "parsed", confidence=True)
    pairs = list(zip(_words(Path(data.test)), _words(work / "parsed"), strict=True))
    chances = np.array([float(found[9].partition("Confidence=")[2]) for _, found in pairs])
    has_tag = np.array([gold[3] == found[3] for gold, found in pairs])
    has_arc = np.array(
        [(g[6], g[7].partition(":")[0]) == (f[6], f[7].partition(":")[0]) for g, f in pairs]
    )
    tenths = np.array_split(np.argsort(chances, kind="stable"), 10)
    error = np.mean([abs(chances[n].mean() - (has_tag & has_arc)[n].mean()) for n in tenths])
    print(
        f"On EWT's test words, a default pipeline's confidence is off by {error:.3f}, on average "
        "over its tenths. The least confident tenth of the words holds "
        f"{np.sum(~has_arc[tenths[0]]) / np.sum(~has_arc):.0%} of the wrong arcs."
    )


def genre(work: Path) -> None:
    files = {}
    for part in ("train", "dev", "test"):
        sentences = harness.sentences_of(harness.corpus(f"en_ewt/{part}.conllu"))
        own = [each for each in sentences if f"# sent_id = {GENRE}-" in each]
        others = [each for each in sentences if f"# sent_id = {GENRE}-" not in each]
        for name, kept in (
            ("old", others),
            ("new", own if part == "test" else own[:NEW_SENTENCES]),
        ):
            files[name, part] = harness.write_sentences(work / f"{name}-{part}.conllu", kept)
    old = "--train", files["old", "train"], "--dev", files["old", "dev"]
    new = "--train", files["new", "train"]
    rows = []
    for folder, name, job in (
        ("old", f"EWT without {GENRE}", old),
        ("new", f"{NEW_SENTENCES} sentences of {GENRE}", new),
        ("both", "`--warm-start` of the first on the second", (*new, "--warm-start", work / "old")),
    ):
        run = harness.train(work / folder, "--model", "pipeline", *job, ranks=2)
        scores = api.load(run.out).score(files["new", "test"])
        rows.append([name, *(f"{scores[key]:.2f}" for key in ("upos", "lemmas", "las"))])
    print(f"Pipelines scored on the {GENRE} of EWT test, with gold words.")
    harness.table(["Trained on", "UPOS", "Lemmas", "LAS"], rows)


SECTIONS = {"confidence": confidence, "genre": genre}
