import numpy as np
import pytest
from PIL import Image

from hpcstruct.core.errors import InputError
from hpcstruct.formats.arrays import write_arrays
from hpcstruct.formats.grids.image_files import COLOURED, mask_as_png, read_image, read_mask
from hpcstruct.formats.grids.reading import open_grids
from hpcstruct.models.lattice.model import Lattice
from hpcstruct.scoring.files import score_files
from tests.support import corpus_path

X = np.random.default_rng(0).random((11, 4, 5, 1), np.float32)
Y = (X[..., 0] > 0.5).astype(np.uint8)
MASK = 255 * Y[0]


def build(path):
    settings = {option.name: option.default for option in Lattice.options}
    return Lattice.build(Lattice.read(str(path), {}), settings)


def changed(array, place, value):
    array = array.astype(float)
    array[place] = value
    return array


def each_grid(features, labels):
    pairs = ((features, X), (labels, Y))
    return {name.format(n): stack[n] for name, stack in pairs for n in reversed(range(len(X)))}


@pytest.mark.parametrize(
    ("name", "arrays"),
    [
        ("a.h5", {"X": X, "y": Y}),
        ("a.npz", {"x": np.asfortranarray(X[..., 0], ">f8"), "Y": Y.astype(float), "year": Y}),
        ("a:b.npz", {"X": X, "y": Y > 0}),
        ("a.npz", each_grid("X{}", "Y_{}")),
        ("a.h5", each_grid("{}/X", "{}/y")),
        ("a.npz:test", {"X_test": X, "y_test": Y, "X_train": X + 1, "y_train": Y}),
        ("a.h5:test", {"test/X": X, "test/y": Y, "train/X": X + 1, "train/y": Y}),
    ],
)
def test_arrays_read_alike_however_they_are_laid_out(tmp_path, name, arrays):
    np.savez(tmp_path / "plain.npz", X=X, y=Y)
    write_arrays(str(tmp_path / name.removesuffix(":test")), arrays)
    found, plain = (open_grids(str(tmp_path / each)).read() for each in (name, "plain.npz"))
    assert found.fingerprint() == plain.fingerprint()
    assert found.describe().startswith("11 grids, 220 sites")


def test_the_model_decides_whether_three_bare_axes_are_a_stack(tmp_path):
    np.savez(tmp_path / "a.npz", X=X[..., 0])
    assert len(open_grids(str(tmp_path / "a.npz"), channels=1).read()) == 11
    assert len(open_grids(str(tmp_path / "a.npz"), channels=5).read()) == 1


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"X": changed(X, (3, 2, 1), np.nan), "y": Y}, r": X\[3, 2, 1, 0\] is nan"),
        ({"X": X, "y": changed(Y, (3, 2, 1), 0.5)}, r": y\[3, 2, 1\] is 0.5"),
        ({"X": X, "y": changed(Y, (3, 2, 1), np.inf)}, r": y\[3, 2, 1\] is inf"),
        ({"X": X, "y": Y.astype(str)}, ": y holds text"),
        ({"X": X, "y": Y[:9]}, ": X has 11 grids, but y has 9"),
        ({"X": X, "y": Y[:, :, :4]}, r", X\[0\]: the labels are 4 x 4, but the features are 4 x 5"),
        ({"X": X, "y": Y.transpose(0, 2, 1)}, r", X\[0\]: the labels are 5 x 4"),
        ({"X": X, "y": Y[0]}, ": X has the shape .11, 4, 5, 1"),
        ({"X": X, "y": Y.ravel()}, ": y has the shape .220,"),
        ({"X": X[:0], "y": Y[:0]}, ": y has the shape .0, 4, 5"),
        ({"X": X}, ", X.*: this grid has no labels"),
        ({"X_1": X[0], "y_1": Y[0], "y_2": Y[1]}, ", y_2: this grid has no features"),
        ({"X": X, "x": X, "y": Y}, ": both X and x"),
        ({"images": X}, r": there is no array X or y \(found: images\)"),
        ({"X": X, "y": 0 * Y}, ": every site has the label 0"),
        ({"X": X, "y": np.arange(220).reshape(Y.shape)}, r", X\[3\]: .* the limit is 64"),
        ({"X": X, "y": Y, "X2": X.repeat(2, 3), "y2": Y}, r", X2\[0\]: this grid has 2 values"),
        ({"X": np.sign(X - 0.5) * 3e38, "y": Y}, r", X\[0\]: .* overflow"),
        ({"X_train": X, "y_train": Y, "X_test": X, "y_test": Y}, ": .*a.npz:train"),
    ],
)
def test_bad_arrays_get_file_place_and_cause(tmp_path, arrays, message):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(InputError, match="a.npz" + message):
        build(tmp_path / "a.npz")


def save(pixels, path, mode=None, **how):
    path.parent.mkdir(parents=True, exist_ok=True)
    image = Image.fromarray(pixels)
    (image.convert(mode) if mode else image).save(path, **how)
    return path


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGB", "RGBA"])
@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_a_mask_reads_alike_however_it_is_saved(tmp_path, mode, suffix):
    np.testing.assert_array_equal(read_mask(save(MASK, tmp_path / f"a.{suffix}", mode)), MASK)


def test_deep_and_turned_images_read_as_they_look(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # to be shown turned clockwise
    turned = save(np.rot90(MASK), tmp_path / "turned.png", exif=exif)
    deep = save(257 * MASK.astype(np.uint16), tmp_path / "deep.png")
    for path in turned, deep:
        np.testing.assert_array_equal(read_image(path), np.dstack([MASK] * 3))


@pytest.mark.parametrize("labels", [(0, 1), (3, 40_000), (9, COLOURED + 0x1020FF)])
def test_written_masks_read_back(tmp_path, labels):
    (tmp_path / "a.png").write_bytes(mask_as_png(np.array(labels)[Y[0]]))
    np.testing.assert_array_equal(read_mask(tmp_path / "a.png"), np.array(labels)[Y[0]])


@pytest.fixture
def folder(tmp_path):
    for name in "images/a.jpg", "images/b.PNG", "masks/a.png", "masks/b.png":
        save(MASK, tmp_path / "data" / name)
    for litter in "images/._a.jpg", "images/Thumbs.db", "masks/.DS_Store":
        (tmp_path / "data" / litter).write_text("not an image")
    return tmp_path / "data"


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda f: (f / "masks/b.png").unlink(), "b.PNG: this image has no mask"),
        (lambda f: save(MASK, f / "masks/c.png"), "c.png: this mask has no image"),
        (lambda f: save(MASK, f / "images/a.png"), "a.png: a.jpg has the same name"),
        (lambda f: save(MASK[:3], f / "masks/b.png"), "b.PNG: the labels are 3 x 5"),
        (lambda f: save(MASK, f / "masks/a.png", format="JPEG"), "a.png: a mask needs exact"),
        (lambda f: (f / "masks/a.png").write_text("?"), "a.png: the image cannot be read"),
        (lambda f: (f / "masks").rename(f / "labels"), "no folders images and masks"),
        (lambda f: Image.new("1", (5000, 5000)).save(f / "images/b.PNG"), "16,777,216 pixels"),
    ],
)
def test_bad_folders_get_file_and_cause(folder, spoil, message):
    assert len(open_grids(str(folder)).read()) == 2
    spoil(folder)
    with pytest.raises(InputError, match=message):
        build(folder)


@pytest.mark.parametrize("source", ["", "images"])
@pytest.mark.parametrize("output", ["", "images", "masks"])
def test_predictions_never_replace_their_input_or_its_masks(folder, source, output):
    writer = open_grids(str(folder / source)).writer(str(folder / output))
    with pytest.raises(InputError, match="would replace the input"), writer:
        pass


def test_a_failed_prediction_writes_no_mask(folder, tmp_path):
    with pytest.raises(KeyError), open_grids(str(folder)).writer(str(tmp_path / "out")) as write:
        write({"a": MASK})
        raise KeyError
    assert not list(tmp_path.glob("out/*"))


def test_evaluate_scores_by_hand_and_refuses_other_grids(tmp_path):
    def scores(**predicted):
        np.savez(tmp_path / "predicted.npz", **predicted)
        return score_files(str(tmp_path / "gold.npz"), str(tmp_path / "predicted.npz")).scores

    np.savez(tmp_path / "gold.npz", y_a=[[0, 0, 5]], y_b=[[5]])
    assert scores(y_b=[[5]], y_a=[[0, 5, 5]]) == pytest.approx({"iou": 175 / 3, "accuracy": 75})
    with pytest.raises(InputError, match="y_b: this grid is missing from"):
        scores(y_a=[[0, 5, 5]])
    with pytest.raises(InputError, match="y_c: this grid is missing from"):
        scores(y_a=[[0, 5, 5]], y_b=[[5]], y_c=[[5]])
    with pytest.raises(InputError, match="are 1 x 3, but the predicted ones are 3 x 1"):
        scores(y_a=[[0], [5], [5]], y_b=[[5]])


def test_the_man_made_photos_are_read_with_their_quirks():
    train, test = (
        open_grids(str(corpus_path(f"manmade/totalImages{part}"))).read()
        for part in ("Train", "Test")
    )
    assert (len(train), len(test)) == (99, 129)
    assert sum(np.count_nonzero(labels) for labels in test.labels()) == 6372
    assert not {p.tobytes() for p in train.pixels()} & {p.tobytes() for p in test.pixels()}
    for picture in train.pictures + test.pictures:
        assert picture.pixels[::16, ::16, 0].shape == picture.labels.shape
