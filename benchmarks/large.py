"""Corpora of up to 100 million words: loading, memory, disk, resuming, and what `plan` foresaw."""

import json
import os
import re
import shutil
import time
from pathlib import Path
from unittest import mock

from benchmarks import harness
from benchmarks.generated import generate
from benchmarks.watching import Watched, disk_bytes, watch
from hpcstruct.formats.hdf5 import read_tree

SIZES = (200_000, 2_000_000, 20_000_000, 100_000_000)
MODELS = ("chain", "beam-tagger", "beam-parser")
LOADED_WORDS = 10_000_000
MEMORY_LIMIT = 4 << 30
PARSER_SECONDS = 300
BRIEF_SECONDS = 15
"""How long the parser trains on two million words, where a whole epoch would show no more."""


class Measured:
    """One model's first epoch on one corpus, or as much as `seconds` of training allow."""

    def __init__(self, model: str, data: Path, out: Path, seconds: float | None) -> None:
        dev = harness.corpus("en_ewt/dev.conllu")
        self.job = "--model", model, "--train", data, "--dev", dev, "--epochs", 1
        self.first = watch(out, *self.job, ranks=2, limit=MEMORY_LIMIT, stop_after=seconds)
        sizes = re.search(r"([\d,]+) sentences, ([\d,]+) words", self.first.said("train:"))
        sentences, self.words = (int(each.replace(",", "")) for each in sizes.groups())
        checkpoint = read_tree(out / "checkpoint.h5", "checkpoint", with_arrays=False)
        history, steps = checkpoint["history"], checkpoint["strategy"]["position"]
        if history["metrics"]:
            epoch_seconds = history["metrics"][0]["train_seconds"]
        else:
            share = steps * checkpoint["settings"]["batch_size"] / sentences
            epoch_seconds = history["train_seconds"] / share
        self.microseconds = 1e6 * epoch_seconds / self.words
        self.store_bytes = disk_bytes(out / "encoded")
        self.resumed: Watched | None = None
        if seconds is not None or self.words > 2 * SIZES[-2]:
            line = *self.job, "--epochs", 2
            self.resumed = watch(out, *line, ranks=2, limit=MEMORY_LIMIT, stop_after=10)
        shutil.rmtree(out)

    @property
    def peak(self) -> int:
        return max(run.peak for run in (self.first, self.resumed) if run)


def corpora(work: Path) -> None:
    rows, largest = [], []
    for size in SIZES:
        data = generate(work / str(size), size)
        for model in MODELS:
            if size == SIZES[2] and model != "beam-tagger":
                continue
            seconds = PARSER_SECONDS if size == SIZES[-1] else BRIEF_SECONDS
            is_cut = model == "beam-parser" and size > SIZES[0]
            found = Measured(model, data, work / "run", seconds if is_cut else None)
            rows.append([f"{size / 1e6:g}", f"`{model}`", *_against_plan(found)])
            if size == SIZES[-1]:
                largest.append([f"`{model}`", *_loading_and_resuming(found)])
        shutil.rmtree(data)
    print(
        "Gzipped CoNLL-U files of 250,000 words: EWT repeated, with each word that it has once "
        "altered at random. Single runs on two ranks, in a control group of "
        f"{MEMORY_LIMIT >> 30} GiB for memory and page cache together. Taggers train for an epoch. "
        f"The parser is stopped after {BRIEF_SECONDS} s, or {PARSER_SECONDS} s on the largest "
        "corpus, and then resumed. The peak is anonymous plus shared memory, over both ranks."
    )
    header = ["Million words", "Model", "µs a word", "Peak, MB", "Planned, MB", "Ratio"]
    harness.table([*header, "`plan` took, s"], rows)
    print("\nOn the largest corpus, where each run was also resumed:")
    disk = ["Store, bytes a word", "Most disk, bytes a word"]
    harness.table(["Model", "Loading, words a second", *disk, "Resuming, s"], largest)


def _against_plan(found: Measured) -> list[str]:
    started = time.perf_counter()
    plan = json.loads(harness.run("plan", *found.job, "--ranks", 2, "--json"))
    planned, seconds = plan["memory_per_node_bytes"], time.perf_counter() - started
    memory = [f"{size / 1e6:,.0f}" for size in (found.peak, planned)]
    return [f"{found.microseconds:.2f}", *memory, f"{planned / found.peak:.2f}", f"{seconds:.0f}"]


def _loading_and_resuming(found: Measured) -> list[str]:
    rate = found.words / found.first.when("model:")
    disk = [f"{size / found.words:.0f}" for size in (found.store_bytes, found.first.peak_disk)]
    return [f"{rate:,.0f}", *disk, f"{found.resumed.when('Resuming'):.1f}"]


def loading(work: Path) -> None:
    data, rates = generate(work / "data", LOADED_WORDS), []
    for env in (None, harness.release_env()):
        job = "--model", "chain", "--train", data
        harness.train(work / "warm", "--model", "chain", "--encoded", work / "store", env=env)
        with mock.patch.dict(os.environ, env or {}):
            run = watch(work / "run", *job, ranks=2, stop_after=0)
        shutil.rmtree(work / "run")
        rates.append(LOADED_WORDS / run.when("model:"))
    print(
        f"On two ranks a chain loads {LOADED_WORDS / 1e6:g} million such words at {rates[0]:,.0f} "
        f"a second, which is {rates[0] / rates[1]:.1f} times as fast as the last release (one run "
        "each)."
    )


SECTIONS = {"corpora": corpora, "loading": loading}
