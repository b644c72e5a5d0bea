"""Experiments: what a second rank buys, beside scikit-learn's search, and what a search gains."""

import itertools
import time
from pathlib import Path

import sklearn_crfsuite
from sklearn.model_selection import GridSearchCV

from benchmarks import harness
from benchmarks.crfsuite_peer import read_sentences
from benchmarks.defaults import peer_features
from benchmarks.harness import TWO_NODES, median_and_range, median_ratio
from hpcstruct import api

ROUNDS = 2
GRID = {"c1": [0.0, 0.01, 0.1, 1.0], "c2": [0.01, 0.1, 1.0, 10.0]}
FOLDS, ITERATIONS = 3, 50


def _seconds(out: Path, *flags: object, ranks: int, env: dict[str, str] | None = None) -> float:
    started = time.perf_counter()
    harness.run("experiment", *flags, "--out", out, "--fresh", ranks=ranks, env=env)
    return time.perf_counter() - started


def _data(name: str, suffix: str) -> dict[str, Path]:
    return {key: harness.corpus(f"{name}/{key}.{suffix}") for key in ("train", "dev")}


def ranks(work: Path) -> None:
    flags = harness.flags_of({"model": "graph-parser", **_data("hu_szeged", "conllu")})
    flags += ["--vary", "max_step=0.001..1"]
    _seconds(work, *flags, "--trials", 2, ranks=2)  # This fills the cache of kernels.
    ways = (1, None), (2, None), (2, TWO_NODES)
    rounds = [
        [_seconds(work, *flags, "--trials", 16, ranks=count, env=env) for count, env in ways]
        for _ in range(ROUNDS)
    ]
    one, *others = map(list, zip(*rounds, strict=True))
    print(
        "Seconds for the whole command with 16 trials of `graph-parser` on Hungarian, as median "
        f"and range of {ROUNDS} alternating runs, and the speed-up."
    )
    cells = (f"{median_and_range(each)}, **{median_ratio(one, each):.2f}**" for each in others)
    harness.table(["One rank", "Two ranks", "Two nodes"], [[median_and_range(one), *cells]])


def grid_search(work: Path) -> None:
    """Both tools fit the same weights, and end with a model of all the training data."""
    files = {}
    for part in ("train", "test"):
        lines = (
            "".join(
                "\t".join([row[-1], *(name.replace(":", ";") for name in names)]) + "\n"
                for row, names in zip(sentence, peer_features(sentence), strict=True)
            )
            for sentence in read_sentences(harness.corpus(f"wikigold/{part}.txt"))
        )
        files[part] = work / f"{part}.crfsuite"
        files[part].write_text("\n".join(lines).replace("\\", "/"), "utf-8")
    flags = ["--model", "chain", "--train", files["train"], "--format", "crfsuite"]
    flags += ["--learner", "lbfgs", "--epochs", ITERATIONS, "--folds", FOLDS]
    flags += ["--pairs", "observed", "--transitions", "all", "--tag-scheme", "none"]
    _seconds(work / "own", *flags, "--c1", 0.1, ranks=2)  # This fills the cache of kernels.
    for key, values in GRID.items():
        flags += ["--vary", f"{key}={','.join(map(str, values))}"]
    own = _seconds(work / "own", *flags, ranks=2)
    started = time.perf_counter()
    peer = sklearn_crfsuite.CRF("lbfgs", max_iterations=ITERATIONS, all_possible_transitions=True)
    search = GridSearchCV(peer, GRID, cv=FOLDS, n_jobs=2).fit(*_attributes(files["train"]))
    seconds = time.perf_counter() - started
    test, gold = _attributes(files["test"])
    scores = []
    for model in (api.load(work / "own"), search):
        found = itertools.chain(*model.predict([[dict.fromkeys(w, 1.0) for w in s] for s in test]))
        right = [a == b for a, b in zip(found, itertools.chain(*gold), strict=True)]
        scores.append(f"{100 * sum(right) / len(right):.1f}")
    print(
        f"A grid of 16 values of `c1` and `c2` with {FOLDS} folds of wikigold, {ITERATIONS} "
        f"iterations of L-BFGS and the same weights takes {own:.1f} s on two ranks. "
        f"`GridSearchCV` over sklearn-crfsuite takes {seconds:.1f} s with two processes, which is "
        f"{seconds / own:.1f} times as long (one run each). The winners label {scores[0]}% and "
        f"{scores[1]}% of the test words rightly."
    )


def _attributes(path: Path) -> tuple[list[list[list[str]]], list[list[str]]]:
    texts = path.read_text("utf-8").strip("\n").split("\n\n")
    rows = [[line.split("\t") for line in text.split("\n")] for text in texts]
    return [[r[1:] for r in each] for each in rows], [[r[0] for r in each] for each in rows]


def gain(work: Path) -> None:
    searches = {
        ("wikigold", "txt", "f1"): (
            {"model": "chain", "trials": 16},
            ["c2=0.01..10", "learner=sgd,lbfgs", "pairs=frequent,all", "min_count=1,2"],
        ),
        ("hu_szeged", "conllu", "las"): (
            {"model": "graph-parser", "trials": 12},
            ["max_step=0.001..1", "order=1,2", "average_power=1,3"],
        ),
    }
    rows = []
    for (name, suffix, key), (job, varied) in searches.items():
        data, test = harness.flags_of(_data(name, suffix)), harness.corpus(f"{name}/test.{suffix}")
        flags = [*harness.flags_of(job), *(f"--vary={each}" for each in varied)]
        _seconds(work / "best", *data, *flags, ranks=2)
        harness.train(work / "default", "--model", job["model"], *data, ranks=2)
        scores = (f"{api.load(work / each).score(test)[key]:.2f}" for each in ("default", "best"))
        rows.append([f"`{name}`, {key.upper()}", f"`{' '.join(map(str, flags))}`", *scores])
    print("Test scores of the defaults and of a search's winner, with gold words and tags.")
    harness.table(["Corpus", "Search", "Defaults", "Winner"], rows)


SECTIONS = {"ranks": ranks, "grid-search": grid_search, "gain": gain}
