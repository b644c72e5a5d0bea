"""Scaling with ranks: measured on two, on one node and on two, and projected beyond."""

import statistics
from pathlib import Path
from typing import Any

from benchmarks import delayed_link, harness
from benchmarks.plots import plot_scaling
from benchmarks.timing import TWO_NODES, Case, time_cases

PAIRS = 5
REPEATS = 2
TARGET_LAS = 87.5
TAGGER_EPOCHS = 3
DELAYS = (0.0, 0.002)
WIDE_BATCH = {"batch_size": 64, "delay": 2}
"""The beam parser's settings for 48 ranks."""


def ewt(model: str, **settings: Any) -> dict[str, Any]:
    return {"model": model, "train": str(harness.corpus("en_ewt/train.conllu")), **settings}


def one_node(work: Path) -> None:
    jobs = {
        "`beam-parser`": ewt("beam-parser"),
        "`beam-parser`, m = 8": ewt("beam-parser", batch_size=8, delay=2),
        "`beam-tagger`": ewt("beam-tagger"),
        "`chain`": ewt("chain"),
    }
    _two_ranks(jobs, 1)


def two_nodes(work: Path) -> None:
    jobs = {
        "`beam-parser`": ewt("beam-parser"),
        "`beam-parser`, lock-free": ewt("beam-parser", parallel="lockfree"),
        "`beam-tagger`": ewt("beam-tagger"),
        "`chain`": ewt("chain"),
    }
    _two_ranks(jobs, 2)


def _two_ranks(jobs: dict[str, dict[str, Any]], nodes: int) -> None:
    alone: dict[str, list[Case]] = {}
    cases, rows = [], []
    for name, job in jobs.items():
        model, epochs = job["model"], 1 if "parser" in job["model"] else TAGGER_EPOCHS
        if model not in alone:
            variants = [ewt(model)] + [ewt(model, batch_size=48)] * (epochs > 1)
            alone[model] = [Case(each, epochs=epochs) for each in variants]
            alone[model] += [Case(ewt(model), epochs=epochs, is_twinned=True)] * (nodes == 1)
            cases += alone[model]
        own = [Case(job, 2, epochs=epochs)]
        own += [Case(job, 2, True, nodes, epochs)] * (job == ewt(model))
        rows.append((name, model, *own))
        cases += own
    time_cases(cases, PAIRS, TWO_NODES if nodes > 1 else None)
    print(
        f"Seconds an epoch on EWT, as median and range of {PAIRS} alternating runs: the parser's "
        f"first epoch, and the mean of the others' first {TAGGER_EPOCHS}. Ratios are medians over "
        "the rounds."
    )
    cells = []
    for name, model, real, *replayed in rows:
        one = min(
            (case for case in alone[model] if not case.is_twinned), key=lambda case: case.median
        )
        times = [harness.median_and_range(case.seconds) for case in (one, real)]
        ceiling = f"{2 * _ratio(alone[model][0], alone[model][-1]):.2f}"
        last = ceiling if nodes == 1 else f"{real.bytes_a_word:,.0f}"
        error = f"{_ratio(replayed[0], real) - 1:+.0%}" if replayed else ""
        cells.append([name, *times, f"{_ratio(one, real):.2f}", error, last])
    header = ["Job", "One rank", "Two ranks", "Speed-up", "Projection's error"]
    harness.table([*header, "Ceiling" if nodes == 1 else "Bytes a word"], cells)


def _ratio(top: Case, low: Case) -> float:
    return statistics.median(a / b for a, b in zip(top.seconds, low.seconds, strict=True))


def whole_command(work: Path) -> None:
    job = "--model", "beam-tagger", "--train", harness.corpus("brown/train"), "--epochs", 3
    job += "--dev", harness.corpus("brown/dev.txt")
    pairs = [[harness.train(work, *job, ranks=ranks) for ranks in (1, 2)] for _ in range(PAIRS)]
    print(f"The beam tagger on Brown for 3 epochs with dev scoring; {PAIRS} alternating pairs.")
    rows = []
    for name, seconds in (
        ("The whole command", lambda run: run.seconds),
        ("Its epochs", lambda run: 3 * run.epoch_seconds),
    ):
        times = [list(map(seconds, pair)) for pair in pairs]
        ratio = statistics.median(one / two for one, two in times)
        cells = (harness.median_and_range(list(each)) for each in zip(*times, strict=True))
        rows.append([name, *cells, f"{ratio:.2f}"])
    harness.table(["", "One rank, s", "Two ranks, s", "Speed-up"], rows)


def delayed(work: Path) -> None:
    print(
        "The beam parser's first epoch on EWT, in seconds, on two hosts in network namespaces "
        f"with a rank each. Both jobs have 48 sentences in flight. Median and range of {REPEATS}."
    )
    rows = []
    for delay in DELAYS:
        cases = [Case(ewt("beam-parser", batch_size=48), 2), Case(ewt("beam-parser"), 2)]
        with delayed_link.delayed_hosts(delay) as hosts:
            time_cases(cases, REPEATS, delayed_link.ENVIRONMENT, hosts)
        times = [harness.median_and_range(case.seconds) for case in cases]
        rows.append([f"{1e3 * delay:g} ms", *times])
    harness.table(["Added delay each way", "m = 48, no overlap", "Default, with overlap"], rows)


def projection(work: Path) -> None:
    brown = {"model": "beam-tagger", "train": str(harness.corpus("brown/train"))}
    parser, wide = ewt("beam-parser"), ewt("beam-parser", **WIDE_BATCH)
    jobs = {
        "beam parser": (parser, parser, [(4, 1), (12, 1)]),
        "beam parser, m = 64": (parser, wide, [(48, 4)]),
        "beam tagger, Brown": (brown, brown, [(12, 1)]),
        "beam tagger": (ewt("beam-tagger"), ewt("beam-tagger"), [(4, 1), (12, 1)]),
        "chain": (ewt("chain"), ewt("chain"), [(4, 1), (12, 1)]),
    }
    alone, replayed, cases = {}, {}, []
    for name, (serial, job, layouts) in jobs.items():
        epochs = 1 if serial in (parser, brown) else TAGGER_EPOCHS
        if str(serial) not in alone:
            cases.append(alone.setdefault(str(serial), Case(serial, epochs=epochs)))
        replayed[name] = [Case(job, ranks, True, nodes, epochs) for ranks, nodes in layouts]
        cases += replayed[name]
    time_cases(cases, REPEATS, TWO_NODES)
    print(
        "**Projected** speed-ups of an epoch over one rank at the defaults, on EWT unless stated; "
        f"medians of {REPEATS} alternating runs. Messages cost what they do over TCP on loopback."
    )
    rows, curves = [], {}
    for name, found in replayed.items():
        one = alone[str(jobs[name][0])]
        curves[name] = {1: 1.0} | {case.ranks: _ratio(one, case) for case in found}
        for case in found:
            speed_up = f"{curves[name][case.ranks]:.1f}"
            rows.append([name, case.ranks, case.nodes, speed_up, f"{case.waiting:.0%}"])
    harness.table(["Job", "Ranks", "Nodes", "Speed-up", "Waiting"], rows)
    print(f"\n![Speed-up by number of ranks]({plot_scaling(curves)})")


def to_accuracy(work: Path) -> None:
    dev = harness.corpus("en_ewt/dev.conllu")
    jobs = {
        "online learning, m = 1": ({"batch_size": 1}, 1, 1, 5),
        "default": ({}, 12, 1, 10),
        "m = 64": (WIDE_BATCH, 48, 4, 12),
    }
    cases = [
        Case(ewt("beam-parser", **settings), ranks, ranks > 1, nodes)
        for settings, ranks, nodes, _ in jobs.values()
    ]
    time_cases(cases, 1, TWO_NODES)
    rows, times = [], []
    for (name, (_, ranks, _, epochs)), case in zip(jobs.items(), cases, strict=True):
        flags = [f"--{key.replace('_', '-')}={value}" for key, value in case.settings.items()]
        run = harness.train(work, *flags, "--dev", dev, "--epochs", epochs, ranks=min(ranks, 2))
        scores = [line["dev"]["las"] for line in run.metrics]
        needed = next((n for n, score in enumerate(scores, 1) if score >= TARGET_LAS), None)
        times.append(case.median * (needed or float("inf")))
        speed_up = f"{times[0] / times[-1]:.1f}" if needed else ""
        rows.append(
            [name, ranks, needed or "not reached", speed_up, f"{max(scores):.2f} ({epochs})"]
        )
    print(
        f"The beam parser's time to EWT dev LAS {TARGET_LAS}: the epochs that a real run needs, "
        "one seed, times its first epoch's seconds, which are **projected** beyond one rank."
    )
    header = ["Job", "Ranks", "Epochs to the target", "Speed-up", "Best dev LAS (epochs run)"]
    harness.table(header, rows)


SECTIONS = {
    "one-node": one_node,
    "two-nodes": two_nodes,
    "whole-command": whole_command,
    "delayed": delayed,
    "projection": projection,
    "to-accuracy": to_accuracy,
}
