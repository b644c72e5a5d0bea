"""The pipeline from raw text, beside UDPipe 1, and what pruning does for hundreds of labels."""

import json
import re
import statistics
import time
from pathlib import Path

from benchmarks import harness
from benchmarks.udpipe_peer import udpipe_annotator
from hpcstruct import api

SCORES = "words", "sentences", "upos", "ufeats", "lemmas", "las"
HEADER = "Words", "Sentences", "UPOS", "UFeats", "Lemmas", "LAS"
TREEBANKS = "en_ewt", "hu_szeged", "cop_scriptorium", "vi_vtb", "zh_gsdsimp"
PUBLISHED = {
    "en_ewt": [98.9, 77.4, 93.3, 94.2, 95.5, 77.0],
    "hu_szeged": [99.8, 95.9, 90.6, 88.1, 88.5, 67.2],
    "cop_scriptorium": [70.7, 27.7, 67.1, 50.2, 68.7, 41.8],
}
"""From UDPipe 1's manual: its models of UD 2.5, on raw text."""
PEER_OPTIONS = {
    "vi_vtb": ["epochs=20;allow_spaces=1", "", ""],
    "zh_gsdsimp": ["epochs=20", "", ""],
}
BRIEF_PEER = ["epochs=3", "iterations=3", "iterations=1"]
"""These give a model of the usual shape, which is all that timing it needs."""
PAIRS = 3


def raw_text(treebank: Path) -> str:
    """The `# text` lines, with a blank line only where a document or a paragraph starts."""
    comments = re.finditer(
        r"^# (?:text ?= ?(.*)|new(?:doc|par)\b)", treebank.read_text("utf-8"), re.M
    )
    text = "".join(f"{found[1]} " if found[1] else "\n" for found in comments)
    return re.sub(r" ?\n+", "\n\n", text).strip() + "\n"


def _files(name: str) -> tuple[Path, list[object]]:
    """The training file and the flags for dev data. Chinese has only dev data to train on."""
    dev = harness.corpus(f"{name}/dev.conllu")
    return (dev, []) if name == "zh_gsdsimp" else (dev.with_name("train.conllu"), ["--dev", dev])


def _scores(gold: Path, predicted: Path) -> list[str]:
    found = json.loads(harness.run("evaluate", gold, predicted, "--json"))
    return [f"{found[key]:.1f}" if key in found else "" for key in SCORES]


def accuracy(work: Path) -> None:
    rows, costs, text, output = [], [], work / "text", work / "output"
    for name in TREEBANKS:
        (train, dev), test = _files(name), harness.corpus(f"{name}/test.conllu")
        run = harness.train(work / name, "--model", "pipeline", "--train", train, *dev, ranks=2)
        size = (run.out / "model.h5").stat().st_size / 1e6
        costs.append([f"`{name}`", f"{run.seconds:.0f}", f"{size:.0f}"])
        text.write_text(raw_text(test), "utf-8")
        harness.run("predict", run.out, text, "--format", "raw", "-o", output)
        rows.append([f"`{name}`", "hpcstruct", *_scores(test, output)])
        if name in PUBLISHED:
            rows.append(["", "UDPipe, published", *PUBLISHED[name]])
        if name == "en_ewt":
            harness.run("predict", run.out, test, "-o", output)
            rows.append(["", "hpcstruct, gold words", *_scores(test, output)])
            speeds = _speeds(run.out, test, work)
    print(
        "Test F1 by the UD scorer, at the defaults, one seed. The input is the `# text` lines "
        "joined by spaces, with a blank line only at `# newdoc` and `# newpar`. Chinese is trained "
        "on its 500 dev sentences. UDPipe's published scores are for UD 2.5."
    )
    harness.table(["Treebank", "", *HEADER], rows)
    harness.table(["Treebank", "Training on two ranks, s", "`model.h5`, MB"], costs)
    ratio = statistics.median(own / peer for own, peer in zip(*speeds, strict=True))
    own, peer = (f"{statistics.median(each):,.0f}" for each in speeds)
    print(
        "\nFrom EWT's raw test text to CoNLL-U on one core, with the models loaded, hpcstruct "
        f"does {own} words a second and `ufal.udpipe` {peer}: {ratio:.1f} times as many (medians "
        f"of {PAIRS} alternating runs). That UDPipe model was trained briefly, on 3,000 sentences."
    )


def udpipe(work: Path) -> None:
    rows, output = [], work / "output"
    for name, options in PEER_OPTIONS.items():
        test = harness.corpus(f"{name}/test.conllu")
        peer = udpipe_annotator(name, _files(name)[0], options)
        output.write_text(peer(raw_text(test)), "utf-8")
        rows.append([f"`{name}`", *_scores(test, output)])
    print(
        "UDPipe trained on the same files, and scored in the same way. It had its defaults, but 20 "
        "epochs for its tokeniser in place of 100, and no dev data."
    )
    harness.table(["Treebank", *HEADER], rows)


def _speeds(model: Path, test: Path, work: Path) -> tuple[list[float], list[float]]:
    part = harness.first_sentences(test.with_name("train.conllu"), 3000, work / "part")
    peer, own, text = udpipe_annotator("en_ewt", part, BRIEF_PEER), api.load(model), raw_text(test)
    words = len(re.findall(r"^\d+\t", test.read_text("utf-8"), re.M))
    own.annotate(text[:1000])
    ways = (
        lambda: own.predict_file(work / "text", work / "timed", format="raw"),
        lambda: (work / "timed").write_text(peer(text), "utf-8"),
    )
    speeds: tuple[list[float], list[float]] = [], []
    for _ in range(PAIRS):
        for way, found in zip(ways, speeds, strict=True):
            started = time.perf_counter()
            way()
            found.append(words / (time.perf_counter() - started))
    return speeds


def pruning(work: Path) -> None:
    data = "--train", harness.corpus("brown/train"), "--dev", harness.corpus("brown/dev.txt")
    rows = []
    for model, epochs in (("chain", 4), ("beam-tagger", 6)):
        job = "--model", model, *data, "--epochs", epochs
        exact = harness.train(work / "exact", *job, "--prune-from", 0, ranks=2)
        pruned = harness.train(work / "pruned", *job, ranks=2)
        times = [f"{run.epoch_seconds:.1f}" for run in (exact, pruned)]
        scores = [
            run.score(harness.corpus("brown/test.txt"))["accuracy"] for run in (exact, pruned)
        ]
        ratio = f"{exact.epoch_seconds / pruned.epoch_seconds:.1f}"
        rows.append([f"`{model}`", epochs, *times, ratio, *(f"{each:.2f}" for each in scores)])
    print("Brown (461 tags) on two ranks, one run each: seconds an epoch, and test accuracy.")
    header = ["Model", "Epochs", "Exact, s", "Pruned, s", "Speed-up", "Exact", "Pruned"]
    harness.table(header, rows)


SECTIONS = {"accuracy": accuracy, "udpipe": udpipe, "pruning": pruning}
