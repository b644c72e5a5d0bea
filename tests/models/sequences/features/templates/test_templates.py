"""Compiled template expansion against plain substitution, and the template language."""

import numpy as np
import pytest

from hpcstruct.core.errors import InputError
from hpcstruct.formats.text.sentences.corpus import Column
from hpcstruct.models.sequences.features.templates.expansion import Expansion, Plan, feature_names
from hpcstruct.models.sequences.features.templates.template_files import read_templates
from hpcstruct.models.sequences.features.templates.templates import TRANSFORMS, parse_template
from hpcstruct.models.sequences.features.vocabulary.names import name_keys
from tests.models.sequences.samples import expand, random_sentences, write

LINES = [
    "U",
    "U0:%x[0,0]",
    "U0:%x[-1,0]",
    "U0:%x[0,0]/%x[1,0]",
    "U%x[-8,1]%x[8,0]%x[2,1] é#{}",
    "U0:a",
]


def expanded(lines, sentences):
    columns = [Column.of([row[place] for rows in sentences for row in rows]) for place in (0, 1)]
    templates = [parse_template(line, 2) for line in lines]
    offsets = np.cumsum([0, *map(len, sentences)])
    expansion = Expansion(Plan(templates), [(each.ids, each.names) for each in columns], offsets)
    keys = expansion.keyed().entry_keys().reshape(-1)
    return keys, feature_names(templates, expansion.origins(np.arange(len(keys))))


def test_features_share_a_key_exactly_when_their_text_is_the_same():
    sentences = random_sentences(0, 60, 12)
    keys, names = expanded(LINES, sentences)
    wanted = [expand(t, rows, n) for rows in sentences for n in range(len(rows)) for t in LINES]
    assert names == wanted
    assert keys.tolist() == name_keys(wanted).tolist()
    assert len(set(keys.tolist())) == len(set(wanted))


def test_keys_never_change():
    assert name_keys(["U01:the", "", "é"]).tolist() == [
        16480896305592774898,
        12655227692966343815,
        13181815666507922064,
    ]


@pytest.mark.parametrize(
    ("transform", "wanted"),
    [
        ("x", "ÉCoooooole-12"),
        ("lower", "écoooooole-12"),
        ("shape", "XXxxxx-dd"),
        ("kind", "Xx-d"),
        ("prefix2", "éc"),
        ("suffix4", "e-12"),
        ("last1", "2"),
        ("last4", "e"),
        ("digit", "yes"),
        ("hyphen", "yes"),
        ("upper", "yes"),
    ],
)
def test_macros(transform, wanted):
    _, names = expanded([f"U%{transform}[0,0]|%{transform}[1,0]"], [[("ÉCoooooole-12", "N")]])
    assert names == [f"U{wanted}|_B+1"]
    assert wanted != "yes" or TRANSFORMS[transform](["plain"]) == ["no"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("V01:%x[0,0]", "starts with U or B, not 'V'"),
        ("U01:%x[0]", "is not a macro"),
        ('U01:%t[0,0,"#"]', "is not a macro"),
        ("U01:%t[0,0]", "takes a regular expression"),
        ('U01:%m[0,0,"a**"]', "has nothing to repeat"),
        ("u01:%x[0,2]", "column 2 is not an input"),
        ("*01:%x[0,0]", r"cannot use a \* template with macros"),
        ("U01:100%", "is not a macro"),
        ("U01:%y[0,0]", "no macro %y"),
        ("U01:%lower[9,0]", "row 9 is too far"),
        ("U01:%x[0,2]", "column 2 is not an input"),
        ("B01:%x[0,0]", "cannot use a B template with macros"),
    ],
)
def test_a_senseless_line_is_named(tmp_path, line, cause):
    path = write(tmp_path, "template", f"# comment\n\nB\n{line}\n")
    with pytest.raises(InputError, match=f"template, line 4: .*{cause}"):
        read_templates(path, 2, has_edges=False)


def test_how_a_template_was_saved_does_not_matter(tmp_path):
    path = write(tmp_path, "template", "\ufeffU0:%x[0,0] \r\n\r\n  # note\r\n B")
    assert read_templates(path, 1, has_edges=True) == ["U0:%x[0,0]", "B"]
    with pytest.raises(InputError, match="there are no templates"):
        read_templates(write(tmp_path, "empty", "# nothing\n"), 1, has_edges=True)
