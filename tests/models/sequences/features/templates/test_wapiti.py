"""Wapiti's patterns, against the features that its rules give when worked by hand."""

import numpy as np
import pytest

from hpcstruct import api
from hpcstruct.formats.text.sentences.listed import listed_corpus
from hpcstruct.models.sequences.inputs import TemplateInput
from tests.formats.text.test_published import PUBLISHED


def features(*lines):
    state = {"format": "columns", "width": 2, "label": "1", "inputs": ["0"], "templates": lines}
    reader = TemplateInput(state)
    keyed = reader.nodes(listed_corpus("data", [["Éa-12", "b+c"], ["Zed"]]))
    return reader.node_names(keyed.origins(np.arange(keyed.entry_count)))


@pytest.mark.parametrize(
    ("line", "wanted"),
    [
        ("u%x[+1,0] # 100%", "ub+c u_x+1 u_x+1"),
        ("U%X[ 0, 0]/%x[-5,0]", "uéa-12/_x-# ub+c/_x-4 uzed/_x-#"),
        ("*%x[@1,0]%x[@-1,0]%x[@2,0]", "*Éa-12b+cb+c *Éa-12b+cb+c *ZedZed_x+1"),
        (r'U%t[0,0,"^\u"]', "utrue ufalse utrue"),
        (r'U%M[-1,0,"^.?.?"]', "u_x uéa u_x"),
        (r'U%m[0,0,"\d\d*"]', "u1 u u"),
        (r'U%m[0,0,"\p\P*$"]', "u-12 u+c u"),
        (r'U%t[0,0,"b+"]%t[0,0,"[A-Z]"]', "ufalsefalse utruefalse ufalsefalse"),
        ("u%suffix2[0,0]", "u12 u+c ued"),
    ],
)
def test_commands(line, wanted):
    assert features(line) == wanted.split()


def test_a_crfpp_template_keeps_its_meaning():
    assert features("U#%x[1,0] # c") == ["U#b+c # c", "U#_B+1 # c", "U#_B+1 # c"]


@pytest.mark.parametrize(
    ("name", "wanted"),
    [("star.pattern", {("*", 1), ("*", 2)}), ("regex.pattern", {("u:c=true", 1), ("b", 2)})],
)
def test_a_model_of_patterns_is_stored_and_grows(tmp_path, name, wanted):
    data, settings = PUBLISHED / "plain.txt", {"learner": "perceptron", "epochs": 30}
    api.train(train=data, model="chain", template=PUBLISHED / name, **settings).save(
        tmp_path / "m.h5"
    )
    model = api.train(train=data, warm_start=tmp_path / "m.h5", **settings)
    assert wanted <= {(feature, len(labels)) for feature, labels, _ in model.named_weights()}
    assert model.score(data)["f1"] == 100
