"""What the pipeline's tests share."""

import io
import re

from udtools import Validator

from tests.models.sequences.samples import write
from tests.support import ROOT

CASES = ROOT / "tests/inputs/text"
JOB = "--model", "pipeline", "--epochs", 4, "--jackknife", 2
QUICK = {"model": "pipeline", "epochs": 4, "jackknife": 2, "progress": "none"}


def parsed(pipeline, folder, text, **how):
    pipeline.predict_file(write(folder, "in", text), folder / "out", **{"format": "raw"} | how)
    return (folder / "out").read_text("utf-8")


def assert_valid(path):
    report = io.StringIO()
    state = Validator(lang="ud", level=2, output=report).validate_files([str(path)])
    assert state.passed(), report.getvalue()


def restored(conllu):
    """The text, from the tokens and what MISC says of the spaces."""
    letters = {"s": " ", "t": "\t", "r": "\r", "n": "\n", "p": "|", "\\": "\\"}

    def unescaped(text):
        pattern = r"\\(u.{4}|U.{8}|.)"
        return re.sub(pattern, lambda m: letters.get(m[1]) or chr(int(m[1][1:], 16)), text)

    text, covered = "", 0
    for line in re.findall(r"^\d.*", conllu, re.MULTILINE):
        ids, form, *_, misc = line.split("\t")
        if covered and "-" not in ids:
            covered -= 1
            continue
        first, _, last = ids.partition("-")
        covered = int(last) - int(first) + 1 if last else 0
        notes = {k: unescaped(v) for k, _, v in (each.partition("=") for each in misc.split("|"))}
        text += notes.get("SpacesBefore", "") + notes.get("Original", form)
        text += notes.get("SpacesAfter", "" if "SpaceAfter" in notes else " ")
    return text


def treebank(sentences):
    """From each sentence's text and tokens. A token may be its text and then its words."""
    lines = []
    for text, tokens in sentences:
        lines, number = [*lines, f"# text = {text}"], 0
        for token in tokens:
            form, *words = token.split("/")
            lines += [f"{number + 1}-{number + len(words)}\t{form}" + "\t_" * 8] * bool(words)
            for word in words or [form]:
                lines.append(f"{(number := number + 1)}\t{word}\t_\tX" + "\t_" * 6)
        lines.append("")
    return "\n".join(lines) + "\n"


def case(name):
    return (CASES / name).read_text("utf-8")


def shown(sentences, key="form"):
    return [" ".join(str(word[key]) for word in words) for words in sentences]


def rows(conllu):
    return [line.split("\t") for line in conllu.split("\n") if re.match(r"\d+\t", line)]
