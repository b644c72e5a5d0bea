"""The pipeline from raw text, beside UDPipe 1."""

import json
import re
import statistics
import time
from pathlib import Path

from benchmarks import harness
from benchmarks.splits import split_of
from benchmarks.udpipe_peer import udpipe_annotator
from hpcstruct import api

SCORES = "words", "sentences", "upos", "ufeats", "lemmas", "las"
HEADER = "Words", "Sentences", "UPOS", "UFeats", "Lemmas", "LAS"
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


def _scores(gold: Path, predicted: Path) -> list[str]:
    found = json.loads(harness.run("evaluate", gold, predicted, "--json"))
    return [f"{found[key]:.1f}" if key in found else "" for key in SCORES]


def udpipe(work: Path) -> None:
    rows, output = [], work / "output"
    for name, options in PEER_OPTIONS.items():
        test = harness.corpus(f"{name}/test.conllu")
        peer = udpipe_annotator(name, Path(split_of(name, work).train), options)
        output.write_text(peer(raw_text(test)), "utf-8")
        rows.append([f"`{name}`", *_scores(test, output)])
    print(
        "UDPipe trained on the same files, and scored in the same way. It had its defaults, but 20 "
        "epochs for its tokeniser in place of 100, and no dev data."
    )
    harness.table(["Treebank", *HEADER], rows)


def speed(work: Path) -> None:
    data = split_of("en_ewt", work)
    model, test = harness.default_pipeline(data.train, data.dev), Path(data.test)
    (work / "text").write_text(raw_text(test), "utf-8")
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
    ours, theirs = (f"{statistics.median(each):,.0f}" for each in speeds)
    print(
        f"From EWT's raw test text to CoNLL-U, with the models loaded, the pipeline does {ours} "
        f"words a second and `ufal.udpipe` {theirs}: {harness.median_ratio(*speeds):.1f} times as "
        f"many (medians of {PAIRS} alternating runs). That UDPipe model was trained briefly, on "
        f"3,000 sentences. Our `model.h5` takes {(model / 'model.h5').stat().st_size / 1e6:.0f} MB."
    )


SECTIONS = {"udpipe": udpipe, "speed": speed}
