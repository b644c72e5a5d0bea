"""Checkpoints: whether killed runs resume exactly, and what writing them costs a parser."""

import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import harness
from benchmarks.kills import ENCODED, kill_repeatedly, kill_workflow

KILLS_A_JOB, WORKFLOW_KILLS = 25, 100
JOBS = {
    "beam-tagger": ["minibatch", "ipm", "async"],
    "chain": ["minibatch", "lockfree", "minibatch --learner smd", "minibatch --learner lbfgs"],
    "beam-parser": ["minibatch", "locked"],
    "graph-parser": ["minibatch", "lockfree"],
    "lattice": ["minibatch --learner sgd"],
}


def report_kills(scratch: Path) -> None:
    train = harness.first_sentences(harness.corpus("en_ewt/train.conllu"), 400, scratch / "train")
    dev = harness.first_sentences(harness.corpus("en_ewt/dev.conllu"), 200, scratch / "dev")

    def killed(seed: int, model: str, way: str) -> list[object]:
        (folder := scratch / str(seed)).mkdir()
        job = ["--model", model, "--parallel", *way.split(), "--epochs", 8]
        if model == "lattice":
            job += ["--train", "shapes:test", "--dev", "shapes:dev", "--epochs", 4]
        else:
            job += ["--train", train, "--dev", dev, "--encoded", folder / ENCODED]
        is_exact = way.startswith("minibatch") and "lbfgs" not in way
        counts = kill_repeatedly(job, folder, KILLS_A_JOB, seed, is_exact)
        ending = "identical weights" if is_exact else "like scores"
        kills = [counts[f"kills{when}"] for when in ("", " while loading", " in mid-write")]
        finished = f"{counts[f'runs finished with {ending}']}, with {ending}"
        return [f"`{model}`", f"`{way}`", *kills, finished]

    jobs = [(model, way) for model, ways in JOBS.items() for way in ways]
    with ThreadPoolExecutor(2) as pool:
        rows = list(pool.map(killed, range(len(jobs)), *zip(*jobs, strict=True)))
    print(
        "Each job trains on 400 EWT sentences through an encoded corpus, or on generated shapes. "
        "It gets SIGKILL at random moments, and resumes each time on another number of ranks, from "
        "1 to 3. The script fails on the first run that does not end with the model, learner "
        "state and dev scores of an uninterrupted one, bit for bit. Jobs that depend on the number "
        "of ranks must come within 3 points of its dev score."
    )
    harness.table(["Model", "Strategy", "Kills", "Loading", "In mid-write", "Runs finished"], rows)


def report_workflow(scratch: Path) -> None:
    train = harness.first_sentences(harness.corpus("en_ewt/train.conllu"), 600, scratch / "train")
    dev = harness.first_sentences(harness.corpus("en_ewt/dev.conllu"), 200, scratch / "dev")
    job = ["--model", "pipeline", "--train", train, "--dev", dev]
    finished = kill_workflow(job, scratch, WORKFLOW_KILLS)
    print(
        f"A pipeline on 600 EWT sentences was killed {WORKFLOW_KILLS} times in the same way, "
        f"with several stages under way. All {finished} runs ended with identical weights."
    )


def report_cost(scratch: Path) -> None:
    train, dev = harness.corpus("en_ewt/train.conllu"), harness.corpus("en_ewt/dev.conllu")
    print(
        "One default run on EWT on two ranks, with dev scoring. Writing covers "
        "every checkpoint and model, synced to the disk.\n\n"
        "| Model | Whole command, s | Writing, s | Share | checkpoint.h5, MB | model.h5, MB |\n"
        "|---|---|---|---|---|---|"
    )
    for model in ("beam-parser", "graph-parser"):
        job = "--model", model, "--train", train, "--dev", dev
        run = harness.train(scratch / model, *job, ranks=2)
        writing = float(re.findall(r"checkpoints ([\d.]+) s", run.log)[-1])
        sizes = [(run.out / name).stat().st_size / 1e6 for name in ("checkpoint.h5", "model.h5")]
        print(
            f"| {model} | {run.seconds:.1f} | {writing:.2f} | {writing / run.seconds:.1%} "
            f"| {sizes[0]:.0f} | {sizes[1]:.1f} |"
        )


SECTIONS = {"kills": report_kills, "workflow": report_workflow, "cost": report_cost}
