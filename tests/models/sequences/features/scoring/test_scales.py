import numpy as np
import pytest

from hpcstruct.models.sequences.beam_tagger.model import BeamTagger
from hpcstruct.models.sequences.chain.model import Chain
from hpcstruct.models.sequences.features.scoring import scales


def built(kind, path, text):
    path.write_text(text)
    settings = {option.name: option.default for option in kind.options} | {"format": "crfsuite"}
    return kind.build(kind.read(str(path), settings), settings)


@pytest.mark.parametrize("kind", [Chain, BeamTagger])
def test_a_scale_is_the_root_mean_square_of_the_nonzero_values(kind, tmp_path):
    text = "A\tw\tv:-1\tz:0\nB\tw\tv:7\trare:1e30\n\nA\tv:0\tsmall:0.01\nC\tv:5\nB\tv:5\n"
    model, examples = built(kind, tmp_path / "train.crfsuite", text)
    found = model.feature_scales(examples)
    named = {name: scale for name, _, scale in model.named_weights(found) if scale != 1}
    assert named == pytest.approx({"v": 5, "rare": 1e30, "small": 0.01})
    assert np.count_nonzero(found != 1) == 3 + 1 + 1


def test_indicator_features_have_no_scales(tmp_path):
    model, examples = built(Chain, tmp_path / "train.crfsuite", "A\tx\ty:1\nB\ty\n")
    assert model.feature_scales(examples) is None


def test_a_sample_estimates_how_often_features_occur(tmp_path, monkeypatch):
    text = "A\tcommon\trare\nB\tcommon\nB\tcommon\n\n" * 20_000
    model, examples = built(Chain, tmp_path / "train.crfsuite", text)
    assert model.feature_use(examples).counts[:2].tolist() == [60_000, 20_000]
    monkeypatch.setattr(scales, "SAMPLED_ENTRIES", 20_000)
    assert model.feature_use(examples).counts[:2] == pytest.approx([60_000, 20_000], rel=0.05)
