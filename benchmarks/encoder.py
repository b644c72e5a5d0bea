"""Models with xlm-roberta-base: accuracy, speed, scaling, and what they teach a fast model."""

import itertools
import re
import shutil
import time
from pathlib import Path

import numpy as np

from benchmarks import harness
from benchmarks.harness import TWO_NODES
from benchmarks.pipeline import raw_text
from hpcstruct import api

ENCODER = "FacebookAI/xlm-roberta-base"
STORE = "--encoded", harness.CACHE / "vectors"
"""Benchmarks of accuracy keep the vectors, which take most of their time."""
TREEBANKS = "en_ewt", "hu_szeged", "vi_vtb"
SCORES = "Words", "Sentences", "UPOS", "UFeats", "Lemmas", "LAS"
TAUGHT_WORDS, TIMED_SENTENCES = 200_000, 200


def _job(model: str, name: str, suffix: str) -> list[object]:
    files = {key: harness.corpus(f"{name}/{key}.{suffix}") for key in ("train", "dev")}
    return harness.flags_of({"model": model, "encoder": ENCODER, **files})


def treebanks(work: Path) -> None:
    rows, text, parsed = [], work / "text", work / "parsed.conllu"
    keys = [name.lower() for name in SCORES]
    for name in TREEBANKS:
        run = harness.train(work / name, *_job("pipeline", name, "conllu"), *STORE, ranks=2)
        test = harness.corpus(f"{name}/test.conllu")
        text.write_text(raw_text(test), "utf-8")
        harness.run("predict", run.out, text, "--format", "raw", "-o", parsed)
        found = api.evaluate(test, parsed)
        rows.append([f"`{name}`", *(f"{found[k]:.2f}" if k in found else "" for k in keys)])
    harness.table(["Corpus", *SCORES], rows)


def entities(work: Path) -> None:
    gold, dev, test = (harness.corpus(f"wikigold/{n}.txt") for n in ("train", "dev", "test"))
    teacher = harness.train(work / "teacher", *_job("chain", "wikigold", "txt"), *STORE, ranks=2)
    web = harness.sentences_of(harness.corpus("en_ewt/train.conllu"))
    plain = [re.findall(r"^\d+\t([^\t]+)", each, re.MULTILINE) for each in web]
    ends = itertools.accumulate(map(len, plain))
    kept = [words for words, end in zip(plain, ends, strict=True) if end <= TAUGHT_WORDS]
    (work / "plain.txt").write_text("".join("\n".join(each) + "\n\n" for each in kept), "utf-8")
    harness.run("predict", teacher.out, work / "plain.txt", "-o", work / "silver.txt", ranks=2)
    fast = {"model": "chain", "dev": dev, "progress": "none"}
    models = {
        "`chain`": api.train(**fast, train=gold),
        f"`chain`, taught on {TAUGHT_WORDS:,} words of EWT": api.train(
            **fast, train=[work / "silver.txt", gold]
        ),
        "`chain --encoder`": api.load(teacher.out),
    }
    rows = [
        [name, *(f"{model.score(part)['f1']:.2f}" for part in (dev, test))]
        for name, model in models.items()
    ]
    harness.table(["wikigold", "Dev F1", "Test F1"], rows)


def speed(work: Path) -> None:
    job, rows, times = _job("pipeline", "hu_szeged", "conllu"), [], []
    for name, ranks, env in (("One rank", 1, None), ("Two", 2, None), ("Two nodes", 2, TWO_NODES)):
        shutil.rmtree(work / "run", ignore_errors=True)
        run = harness.train(work / "run", *job, ranks=ranks, env=env)
        encoding = sum(map(float, re.findall(r"^encoded: .* in ([\d.]+) s", run.log, re.MULTILINE)))
        times.append(np.array([encoding, run.seconds]))
        cells = zip(times[-1], times[0] / times[-1], strict=True)
        rows.append([name, *(f"{seconds:.0f}, **{gain:.2f}**" for seconds, gain in cells)])
    print("Seconds and speed-ups for a Hungarian pipeline with no stored vectors, one run each.")
    harness.table(["", "Encoding", "The whole command"], rows)
    own, plain, whole = _words_a_second(work / "run")
    print(
        f"\nOn one core, the encoder takes {own:,.0f} Hungarian words a second, which is "
        f"{own / plain:.1f} times as many as a plain loop through all its layers in float32, with "
        f"batches of 32 sentences of like length. The pipeline annotates {whole:,.0f} words of raw "
        "text a second."
    )


def _words_a_second(run: Path) -> list[float]:
    import torch
    import transformers

    from hpcstruct.encoder.files import download
    from hpcstruct.encoder.network import Encoder
    from hpcstruct.formats.text.reading import read_corpus

    part = harness.first_sentences(
        harness.corpus("hu_szeged/test.conllu"), TIMED_SENTENCES, run / "part.conllu"
    )
    folder, corpus, pipeline = str(download(ENCODER)), read_corpus(part), api.load(run)
    own, words = Encoder(folder, "cpu"), corpus.columns["form"]
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model, forms = transformers.AutoModel.from_pretrained(folder).eval(), words.values()
    sentences = sorted((forms[a:b] for a, b in itertools.pairwise(corpus.offsets)), key=len)
    torch.set_num_threads(1)
    pipeline.annotate("Ez egy mondat.")

    @torch.inference_mode()
    def plain_loop() -> None:
        for first in range(0, len(sentences), 32):
            batch = sentences[first : first + 32]
            model(**tokenizer(batch, is_split_into_words=True, padding=True, return_tensors="pt"))

    rates = []
    for way in (
        lambda: own(words, corpus.offsets),
        plain_loop,
        lambda: pipeline.annotate(raw_text(part)),
    ):
        started = time.perf_counter()
        way()
        rates.append(len(forms) / (time.perf_counter() - started))
    return rates


SECTIONS = {"treebanks": treebanks, "entities": entities, "speed": speed}
