"""The files of tests/inputs, and what must happen with each."""

from pathlib import Path

INPUTS = Path(__file__).parents[2] / "inputs"
CLEAN = {"trees": INPUTS / "trees/clean.conllu", "columns": INPUTS / "columns/clean.txt"}
SAME = [
    *((str(path.relative_to(INPUTS)), None) for path in sorted(INPUTS.glob("*/same/*"))),
    ("trees/refused/latin-1.conllu", "latin-1"),
]
"""Each name, with the encoding that makes it equal to the clean file of its folder."""

REFUSED = {
    "trees/unannotated.conllu": ", line 3: HEAD is missing",
    "trees/refused/missing-tab.conllu": ", line 17: 10 columns expected, 9 found",
    "trees/refused/head-out-of-range.conllu": ", line 9: head 15 in a sentence of 7 words",
    "trees/refused/cycle.conllu": ", line 3: sentence 1 has a cycle of heads (words 1 -> 2 -> 1)",
    "trees/refused/latin-1.conllu": ", line 2: the text is not UTF-8. Name the file's encoding",
    "trees/refused/empty.conllu": ": there are no sentences",
    "columns/refused/ragged.txt": ", line 3: 3 columns expected, 2 found",
}
"""What follows each file's name in the message that refuses it."""
