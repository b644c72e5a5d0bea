"""An entity recogniser: what vectors add, how good its probabilities are, and how it starts."""

import statistics
import subprocess
import sys
from itertools import pairwise
from os import environ
from pathlib import Path

import numpy as np

from benchmarks import harness
from benchmarks.crfsuite_peer import read_sentences
from benchmarks.splits import split_of
from hpcstruct import api
from hpcstruct.formats.text.sentences.corpus import Column
from hpcstruct.models.sequences.chunks import chunks_of

REPEATS = 5
PARSER_SENTENCES = 2000
BANDS = (0, 0.5, 0.7, 0.9, 0.99, 1.01)
_START = """
import sys, time
started = time.perf_counter()
from hpcstruct import api
model = api.load(sys.argv[1])
for call in (model.predict, model.marginals):
    call([["The", "dog", "barks"]])
    print(time.perf_counter() - started)
    started = time.perf_counter()
"""


def vectors(work: Path) -> None:
    train, dev, test = (harness.corpus(f"wikigold/{n}.txt") for n in ("train", "dev", "test"))
    file, rows = harness.corpus("vectors/en.vec.xz"), []
    job = {"model": "chain", "train": train, "dev": dev, "progress": "none"}
    for refine_io in (True, False):
        pairs = [
            [api.train(**job, refine_io=refine_io, vectors=each) for each in (None, file)]
            for _ in range(REPEATS if refine_io else 1)
        ]
        for name, models in zip(("no", "yes"), zip(*pairs, strict=True), strict=True):
            times = [1e3 * np.mean([line["train_seconds"] for line in m.history]) for m in models]
            models[0].save(work / "model.h5")
            size, f1 = (work / "model.h5").stat().st_size / 1e6, models[0].score(test)["f1"]
            settings = "default" if refine_io else "`--no-refine-io`"
            rows.append(
                [settings, name, f"{f1:.1f}", f"{statistics.median(times):.0f}", f"{size:.1f}"]
            )
    print(
        "A chain on wikigold, with 274,151 English vectors of 50 dimensions; one rank and one "
        f"seed. The default's times are medians of {REPEATS} alternating runs."
    )
    harness.table(["Settings", "Vectors", "Test F1", "An epoch, ms", "`model.h5`, MB"], rows)
    part = harness.first_sentences(
        harness.corpus("en_ewt/train.conllu"), PARSER_SENTENCES, work / "a"
    )
    without, with_vectors = (
        api.train(model="pipeline", train=part, vectors=each, progress="none").score(
            harness.corpus("en_ewt/test.conllu")
        )
        for each in (None, file)
    )
    upos, las = (f"{without[key]:.1f} to {with_vectors[key]:.1f}" for key in ("upos", "las"))
    print(
        f"\nA parser gains only through its tags. In a pipeline trained on EWT's first "
        f"{PARSER_SENTENCES:,} sentences, the vectors take test UPOS from {upos} and LAS "
        f"from {las}."
    )


def calibration(work: Path) -> None:
    test = read_sentences(harness.corpus("jnlpba/test"))
    data = split_of("jnlpba+dev", work)
    chain = api.train(model="chain", train=data.train, dev=data.dev, progress="none")
    found = []
    for rows, spans in zip(test, chain.spans([[r[0] for r in rows] for rows in test]), strict=True):
        gold = chunks_of(Column.of([row[-1] for row in rows]))
        found += [
            (s["probability"], any(each.items() <= s.items() for each in gold)) for s in spans
        ]
    chances, is_right = np.array(found).T
    table, error = [], 0.0
    for low, high in pairwise(BANDS):
        band = (low <= chances) & (chances < high)
        error += band.mean() * abs(chances[band].mean() - is_right[band].mean())
        shares = [f"{each[band].mean():.1%}" for each in (chances, is_right)]
        table.append([f"{low:g} to {min(high, 1):g}", f"{band.sum():,}", *shares])
    print(
        "The entities that a default chain finds in JNLPBA's test set, by their probability. Its "
        "dev data is the last sixth of the training set. The "
        f"expected calibration error over these bands is {error:.3f}."
    )
    harness.table(["Probability", "Entities", "Mean probability", "Right"], table)


def start(work: Path) -> None:
    api.train(model="chain", out=work, progress="none")

    def seconds() -> list[float]:
        env = environ | {"HPCSTRUCT_CACHE": str(work / "cache")}
        printed = subprocess.check_output([sys.executable, "-c", _START, work], env=env)
        return list(map(float, printed.split()))

    cold, warm = seconds(), np.median([seconds() for _ in range(REPEATS)], axis=0)
    print("Seconds in a new process with a small chain, counting the import and the loading.")
    rows = [
        [name, *(f"{s:.2f}" for s in each)] for name, each in (("empty", cold), ("filled", warm))
    ]
    harness.table(["Cache", "First answer", "First marginals after it"], rows)


SECTIONS = {"vectors": vectors, "calibration": calibration, "start": start}
