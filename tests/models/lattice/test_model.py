import json

import numpy as np
import pytest
from PIL import Image

from hpcstruct.core.records import LOSS, Records, record_values
from hpcstruct.formats.grids.base import Grids, Picture
from hpcstruct.formats.grids.shapes import noisy_shapes
from hpcstruct.learners.base import DivergedError
from hpcstruct.models.lattice.model import OBJECTIVES, Lattice
from tests.support import ROOT, call_command, model_weights, read_metrics

DEFAULTS = {option.name: option.default for option in Lattice.options}


def blocks_of_three_labels(count, seed):
    """Grids of differing sizes, each of 4 x 4 blocks, whose two features are noisy."""
    rng = np.random.default_rng(seed)
    arrays = {}
    for number in range(count):
        labels = np.kron(rng.integers(3, size=rng.integers(2, 6, 2)), np.ones((4, 4), int))
        means = np.array([[0, 0], [1.5, 0], [0, 1.5]])[labels]
        arrays[f"X_{number}"] = 100 * (means + rng.normal(size=means.shape))
        arrays[f"y_{number}"] = np.array([-1, 7, 300])[labels]
    return arrays


@pytest.fixture(scope="module")
def blocks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("blocks")
    np.savez(folder / "train.npz", **blocks_of_three_labels(16, 0))
    np.savez(folder / "dev.npz", **blocks_of_three_labels(8, 1))
    np.savez(folder / "test.npz", **blocks_of_three_labels(8, 2))
    return folder


def train(data, out, *flags):
    files = "--train", data / "train.npz", "--dev", data / "dev.npz", "--out", out
    call_command("train", "--model", "lattice", *files, *flags)


def evaluate(capsys, gold, predicted):
    capsys.readouterr()
    call_command("evaluate", gold, predicted, "--json")
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_gradients_and_hessian_products_equal_finite_differences(blocks, objective):
    data = Lattice.read(str(blocks / "dev.npz"), {})
    model, examples = Lattice.build(data, DEFAULTS | {"objective": objective})
    weights, direction = np.random.default_rng(0).normal(0, 0.15, (2, model.weight_count))
    ids = np.array([2], np.int32)

    def at(step):
        total = np.zeros(model.weight_count)
        moved = (weights + step * direction).astype(np.float32)
        return model.add_gradient(examples, ids, moved, total), total

    records = Records()
    model.gradients(examples, ids, np.float32(4 * weights), 0.25, np.float32(direction), records)
    (start,) = records.starts()
    gradient, product = (record_values(records.buffer, start, channel) for channel in (0, 1))
    (above, slopes_above), (below, slopes_below) = at(0.02), at(-0.02)
    assert records.buffer.view(np.float32)[start + LOSS] == pytest.approx(at(0)[0])
    np.testing.assert_allclose(gradient, at(0)[1], atol=0.05)
    assert gradient @ direction == pytest.approx((above - below) / 0.04, rel=2e-3)
    differences = (slopes_above - slopes_below) / 0.04
    np.testing.assert_allclose(product, differences, atol=0.01 * abs(differences).max())


@pytest.mark.parametrize(
    "flags",
    [
        *(
            ["--objective", objective, "--learner", learner]
            for objective in OBJECTIVES
            for learner in ("sgd", "smd", "lbfgs")
        ),
        ["--learner", "perceptron"],
        ["--learner", "mira"],
    ],
    ids=" ".join,
)
def test_every_learner_and_objective_beats_no_edges(blocks, tmp_path, capsys, flags):
    """Dev data picks the epoch, since the cruder objectives oversmooth as they converge."""

    def accuracy(*flags):
        train(blocks, tmp_path, *flags, "--epochs", 10, "--fresh")
        call_command("predict", tmp_path, blocks / "test.npz", "-o", tmp_path / "found.npz")
        return evaluate(capsys, blocks / "test.npz", tmp_path / "found.npz")["accuracy"]

    alone = accuracy("--no-edges")
    assert 60 < alone < 75
    assert accuracy(*flags) > alone + 5


def test_the_denoising_job_needs_no_data(tmp_path, capsys):
    call_command("train", ROOT / "jobs/shapes-denoising.toml", "--out", tmp_path, "--epochs", 6)
    call_command("predict", tmp_path, "shapes:test", "-o", tmp_path / "clean.npz")
    with np.load(tmp_path / "clean.npz") as written:
        accuracy = 100 * np.mean(written["y"] == noisy_shapes("test")["y"])
    assert accuracy > 92
    scores = evaluate(capsys, "shapes:test", tmp_path / "clean.npz")
    assert scores["accuracy"] == pytest.approx(accuracy)


@pytest.mark.parametrize("name", ["predicted.npz", "predicted.h5"])
def test_predicted_arrays_score_as_in_training(blocks, tmp_path, capsys, name):
    train(blocks, tmp_path, "--epochs", 3)
    with np.load(blocks / "dev.npz") as arrays:
        np.savez(tmp_path / "bare.npz", **{k: v for k, v in arrays.items() if k[0] == "X"})
    call_command("predict", tmp_path, tmp_path / "bare.npz", "-o", tmp_path / name)
    best = max((line["dev"] for line in read_metrics(tmp_path)), key=lambda s: s["accuracy"])
    assert evaluate(capsys, blocks / "dev.npz", tmp_path / name) == best


@pytest.mark.parametrize("cell", [1, 4])
def test_images_give_masks_in_the_training_colours(tmp_path, capsys, cell):
    rng = np.random.default_rng(0)
    colours = np.array([[200, 30, 30], [30, 30, 200]], np.uint8)
    for folder in "images", "masks":
        (tmp_path / "data" / folder).mkdir(parents=True)
    for number in range(10):
        mask = colours[np.kron(rng.integers(2, size=(3, 2 + number % 3)), np.ones((8, 8), int))]
        noisy = np.clip(mask + rng.normal(0, 40, mask.shape), 0, 255).astype(np.uint8)
        Image.fromarray(noisy).save(tmp_path / f"data/images/{number} é.jpg", quality=95)
        Image.fromarray(mask[::cell, ::cell]).save(tmp_path / f"data/masks/{number} é.png")
    call_command("train", "--model", "lattice", "--train", tmp_path / "data", "--out", tmp_path)
    call_command("predict", tmp_path, tmp_path / "data", "-o", tmp_path / "found")
    assert evaluate(capsys, tmp_path / "data", tmp_path / "found")["accuracy"] > 98
    call_command("predict", tmp_path, tmp_path / "data/images/9 é.jpg", "-o", tmp_path / "one.png")
    with Image.open(tmp_path / "one.png") as one:
        assert np.mean(np.asarray(one) == mask[::cell, ::cell]) > 0.95
    assert evaluate(capsys, tmp_path / "found/9 é.png", tmp_path / "one.png")["accuracy"] == 100


@pytest.mark.parametrize("kind", ["raw", "photo"])
def test_only_the_kept_features_are_read(kind):
    rng = np.random.default_rng(0)
    data = Grids("", "npz", [Picture("", "", rng.random((6, 7, 3)), rng.integers(2, size=(6, 7)))])
    settings = DEFAULTS | {"site_features": kind, "kept_features": [2, 0]}
    matrix = Lattice.dense_features(data, settings)
    model, examples = Lattice.build(data, settings)
    assert examples["sites"].shape == (42, 3)
    np.testing.assert_array_equal(model.encode(data)["sites"], examples["sites"])
    fitted = examples["sites"] @ np.linalg.lstsq(examples["sites"], matrix[:, [2, 0]])[0]
    np.testing.assert_allclose(fitted, matrix[:, [2, 0]], atol=1e-3)


@pytest.mark.parametrize("learner", ["sgd", "smd"])
@pytest.mark.parametrize("gain", [100, 1e18])
def test_a_gain_far_too_large_stops_with_advice(blocks, tmp_path, learner, gain):
    with pytest.raises(DivergedError, match=r"--gain (10|1e\+17) .*or less"):
        train(blocks, tmp_path, "--learner", learner, "--gain", gain, "--c2", 0)


def test_a_run_that_diverges_later_keeps_its_last_good_model(blocks, tmp_path):
    flags = "--learner", "smd", "--meta-gain", 1e6, "--batch-size", 16, "--c2", 0
    with pytest.raises(DivergedError):
        train(blocks, tmp_path, *flags)
    assert read_metrics(tmp_path)
    assert 0 < abs(model_weights(tmp_path)).max() < 10
