"""Lock-free training on two nodes, against the fastest run on one rank."""

import statistics
from pathlib import Path

from benchmarks.harness import corpus, median_and_range, table, train

TWO_NODES = {"MPIR_CVAR_NUM_CLIQUES": "2", "UCX_TLS": "tcp,self"}
"""Makes MPICH split this machine into two nodes that talk over TCP on loopback."""
REPEATS = 5
EPOCHS = 2


def two_nodes(work: Path) -> None:
    training, dev = corpus("en_ewt/train.conllu"), corpus("en_ewt/dev.conllu")
    words = sum(line.split("\t")[0].isdigit() for line in training.read_text("utf-8").splitlines())
    job = "--model", "beam-parser", "--train", training, "--dev", dev, "--epochs", EPOCHS
    layouts = {
        "`minibatch`, one rank": ("minibatch", 1, {}),
        "`lockfree`, one rank": ("lockfree", 1, {}),
        "`lockfree`, two nodes": ("lockfree", 2, TWO_NODES),
    }
    results: dict[str, list[tuple[float, float, float]]] = {name: [] for name in layouts}
    for _ in range(REPEATS):
        for name, (strategy, ranks, env) in layouts.items():
            before = _loopback_bytes()
            run = train(work / "run", *job, "--parallel", strategy, ranks=ranks, env=env)
            traffic = (_loopback_bytes() - before) / (words * EPOCHS)
            results[name].append((run.epoch_seconds, run.metrics[-1]["dev"]["las"], traffic))
    medians = {
        name: [*map(statistics.median, zip(*each, strict=True))] for name, each in results.items()
    }
    fastest = min(medians[name][0] for name in layouts if layouts[name][1] == 1)
    rows = []
    for name, (seconds, las, traffic) in medians.items():
        spread = median_and_range([result[0] for result in results[name]])
        rows.append([name, spread, f"{fastest / seconds:.2f}", f"{las:.2f}", f"{traffic:,.0f}"])
    print(
        f"The beam parser on EWT for {EPOCHS} epochs: medians of {REPEATS} alternating runs. The "
        "nodes have a rank each, and talk over TCP on loopback. The bytes are the whole command's, "
        "so they include the corpus and the weights that dev scoring needs."
    )
    table(["", "Seconds an epoch", "Speed-up", "Dev LAS", "Bytes a word and epoch"], rows)


def _loopback_bytes() -> int:
    return int(Path("/sys/class/net/lo/statistics/tx_bytes").read_text())


SECTIONS = {"two-nodes": two_nodes}
