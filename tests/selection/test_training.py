"""`train --select-features`: the choice is made, stored, resumed and applied."""

import numpy as np
import pytest

from hpcstruct.core.errors import InputError
from tests.selection.samples import lapack_pivots
from tests.support import SAMPLE, call_command, model_weights

SITES = {"chain": (600,), "lattice": (10, 6, 10)}


def make_data(model):
    """Three strong features among nine decide the label."""
    features = np.random.default_rng(0).standard_normal((*SITES[model], 9)).astype(np.float32)
    features[..., [1, 4, 7]] *= 3
    arrays = {"X": features, "y": (features[..., [1, 4, 7]].sum(axis=-1) > 0).astype(np.int32)}
    return arrays | ({"lengths": np.full(100, 6)} if model == "chain" else {})


def train(folder, name, model, arrays, *flags):
    np.savez(folder / f"{name}.npz", **arrays)
    job = "--model", model, "--train", folder / f"{name}.npz", "--out", folder / name
    assert call_command("train", *job, *flags) == 0
    return folder / name


def predict(out, arrays):
    np.savez(out / "input.npz", **arrays)
    assert call_command("predict", out / "model.h5", out / "input.npz", "-o", out / "y.npz") == 0
    return np.load(out / "y.npz")["y"]


@pytest.mark.parametrize("model", SITES)
def test_a_model_keeps_the_pivots_and_predict_applies_them(tmp_path, model):
    arrays = make_data(model)
    kept = sorted(lapack_pivots(arrays["X"].reshape(-1, 9), 3))
    assert kept == [1, 4, 7]
    cut = arrays | {"X": arrays["X"][..., kept]}
    by_hand = train(tmp_path, "cut", model, cut, "--epochs", 6)
    train(tmp_path, "all", model, arrays, "--select-features", 3, "--epochs", 2)
    resumed = train(tmp_path, "all", model, arrays, "--select-features", 3, "--epochs", 6)
    np.testing.assert_array_equal(model_weights(resumed), model_weights(by_hand))

    arrays["X"][..., [0, 2, 3, 5, 6, 8]] = 1000
    predicted = predict(resumed, arrays)
    np.testing.assert_array_equal(predicted, predict(by_hand, cut))
    assert (predicted == arrays["y"]).mean() > 0.9
    with pytest.raises(InputError, match="--select-features was 3 and is now 4"):
        train(tmp_path, "all", model, arrays, "--select-features", 4)


def test_more_features_than_the_rank_gives_a_warning(tmp_path, capsys):
    train(tmp_path, "all", "chain", make_data("chain"), "--select-features", 20, "--epochs", 1)
    assert "numerical rank 9" in capsys.readouterr().err


@pytest.mark.parametrize("model", ["chain", "beam-tagger"])
def test_text_has_no_dense_features(tmp_path, model):
    job = "--model", model, "--train", next(SAMPLE.glob("*.conllu")), "--out", tmp_path
    with pytest.raises(InputError, match="dense features"):
        call_command("train", *job, "--select-features", 3)
