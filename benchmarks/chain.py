"""Chains: accuracy, the optimisers of Vishwanathan et al. (2006), and python-crfsuite."""

import json
import os
import re
import statistics
import subprocess
import sys
import time
from itertools import accumulate
from pathlib import Path
from typing import Any

from benchmarks import harness
from benchmarks.harness import Run, corpus, median_and_range, table, train

JOBS = Path(__file__).parent.parent / "jobs"
REPEATS = 3
PEER_ITERATIONS = 100
CHECKED_AT = (1, 2, 5, 10, 30)
"""The passes over the data after which scores are shown. Online learners stop earlier."""
ONLINE_PASSES = 5


def optimisers(work: Path) -> None:
    base_np = [work / "np.train", work / "np.test"]
    for name, target in zip(("train", "test"), base_np, strict=True):
        text = corpus(f"conll2000/{name}.txt").read_text()
        target.write_text(re.sub(r" [BI]-(?!NP$)\S+$", " O", text, flags=re.MULTILINE))
    tasks = {
        "Base NP": (*base_np, 8, ["--template", corpus("conll2000/crfpp.template")]),
        "JNLPBA": (corpus("jnlpba/train"), corpus("jnlpba/test"), 6, ["--min-count", 3]),
    }
    rows = []
    for task, (training, test, batch_size, features) in tasks.items():
        job = ["--model", "chain", "--train", training, "--dev", test, *features]
        job += ["--pairs", "observed", "--tag-scheme", "auto", "--batch-size", batch_size]
        for learner in ("smd", "sgd", "lbfgs", "perceptron"):
            epochs = CHECKED_AT[-1] if learner == "lbfgs" else ONLINE_PASSES
            penalty = [] if learner == "perceptron" else ["--c2", 0.5]
            run = train(work / "run", *job, "--learner", learner, "--epochs", epochs, *penalty)
            rows.append([task, f"`{learner}`", *_curve(run)])
    print(
        "Test F1 in per cent after the given number of passes over the training data, with the "
        "training seconds so far in brackets; one rank, one run each. The penalty (sigma = 1) and "
        "the batch sizes (8 and 6) are the paper's; the gains are our defaults. Base NP uses "
        "CRF++'s template, and JNLPBA the built-in features seen at least three times; both use "
        "observed pairs. "
        "An L-BFGS iteration may take several passes. The paper has 93.6 (SMD and L-BFGS), 93.4 "
        "(SGD) and 92.7 (perceptron) on base NP after many more passes. Its JNLPBA figures, near "
        "85, are far above published entity F1 and cannot be compared."
    )
    table(["Task", "Learner", *(f"Pass {passes}" for passes in CHECKED_AT)], rows)


def crfsuite(work: Path) -> None:
    test = corpus("conll2000/test.txt")
    online = *_same_features(), "--learner", "perceptron", "--margin", 0
    train(work / "run", *online, "--epochs", 1)  # This fills the compile cache.
    ours = [train(work / "run", *online, "--epochs", 10) for _ in range(REPEATS)]
    theirs = [_peer(work, "ap", 10) for _ in range(REPEATS)]
    rows = [
        _times(
            "Averaged perceptron, s an epoch",
            [run.epoch_seconds for run in ours],
            [peer["seconds"][-1] / len(peer["seconds"]) for peer in theirs],
        ),
        _times(
            "The same, whole command of 10 epochs, s",
            [run.seconds for run in ours],
            [peer["whole"] for peer in theirs],
        ),
    ]
    print(
        f"CoNLL-2000 with CRF++'s template and observed pairs ({theirs[0]['weights']:,} weights), "
        f"on one rank with compiled code cached; median and range of {REPEATS} runs. The peer's "
        "whole command includes making its features in Python. "
        f"Our perceptron, with no margin, has test F1 {ours[-1].score(test)['f1']:.2f}."
    )
    table(["", "hpcstruct", "python-crfsuite", "Times faster"], rows)


def crfsuite_lbfgs(work: Path) -> None:
    test = corpus("conll2000/test.txt")
    peer = _peer(work, "lbfgs", PEER_ITERATIONS, test, work / "peer.txt")
    batch = *_same_features(), "--learner", "lbfgs", "--c2", 1
    run = train(work / "run", *batch, "--epochs", 2 * PEER_ITERATIONS)
    seconds = list(accumulate(line["train_seconds"] for line in run.metrics))
    objectives, goal = [line["objective"] for line in run.metrics], peer["losses"][-1]
    reached = next((n for n, value in enumerate(objectives) if value <= goal), None)
    if reached is None:
        sys.exit(f"L-BFGS stopped at {objectives[-1]}, short of the peer's {goal}.")
    per_iteration = peer["seconds"][-1] / len(peer["seconds"])
    rows = [
        _times("L-BFGS, s an iteration", [run.epoch_seconds], [per_iteration]),
        _times("L-BFGS, s to the same objective", [seconds[reached]], peer["seconds"][-1:]),
    ]
    peer_f1 = json.loads(harness.run("evaluate", test, work / "peer.txt", "--json"))["f1"]
    print(
        "The same features under L-BFGS, on one rank; one run each. "
        f"With c2 = 1 the peer's objective is {goal:,.1f} after {len(peer['losses'])} iterations "
        f"(test F1 {peer_f1:.2f}). Ours passes that at iteration {reached + 1} and ends at "
        f"{objectives[-1]:,.1f} after {len(objectives)} (test F1 {run.score(test)['f1']:.2f})."
    )
    table(["", "hpcstruct", "python-crfsuite", "Times faster"], rows)


def _chunking() -> list[object]:
    template = corpus("conll2000/crfpp.template")
    return ["--model", "chain", "--train", corpus("conll2000/train.txt"), "--template", template]


def _same_features() -> list[object]:
    return [*_chunking(), "--pairs", "observed", "--tag-scheme", "none"]


def _curve(run: Run) -> list[str]:
    seconds = accumulate(line["train_seconds"] for line in run.metrics)
    cells = {
        line.get("passes", line["epoch"]): f"{line['dev']['f1']:.2f} ({spent:.1f})"
        for line, spent in zip(run.metrics, seconds, strict=True)
    }
    latest = [max((done for done in cells if done <= passes), default=0) for passes in CHECKED_AT]
    return [
        cells.get(done, "") if passes <= max(cells) else ""
        for done, passes in zip(latest, CHECKED_AT, strict=True)
    ]


def _peer(work: Path, algorithm: str, iterations: int, *test: Path) -> dict[str, Any]:
    files = corpus("conll2000/train.txt"), corpus("conll2000/crfpp.template"), work / "peer"
    script = Path(__file__).with_name("crfsuite_peer.py")
    line = [sys.executable, *map(os.fspath, (script, *files, algorithm, str(iterations), *test))]
    started = time.perf_counter()
    output = subprocess.run(line, stdout=subprocess.PIPE, check=True).stdout
    return {**json.loads(output), "whole": time.perf_counter() - started}


def _times(title: str, fast: list[float], slow: list[float]) -> list[object]:
    shown = [median_and_range(each) if len(each) > 1 else f"{each[0]:.3g}" for each in (fast, slow)]
    return [title, *shown, f"{statistics.median(slow) / statistics.median(fast):.2f}"]


SECTIONS = {
    "optimisers": optimisers,
    "crfsuite": crfsuite,
    "crfsuite-lbfgs": crfsuite_lbfgs,
}
