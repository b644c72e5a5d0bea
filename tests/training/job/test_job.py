import re

import pytest

from hpcstruct import api, command, train
from hpcstruct.core.errors import InputError
from hpcstruct.models import MODELS
from hpcstruct.training.job import catalogue
from hpcstruct.training.job.job import resolve_job, sized_for
from tests.support import ROOT, call_command


def job_file(folder, text):
    (folder / "job.toml").write_text(f'model = "beam-parser"\ntrain = "t.conllu"\n{text}\n')
    return str(folder / "job.toml")


def test_flags_override_the_job_which_overrides_the_defaults(tmp_path):
    (tmp_path / "t.conllu").touch()
    settings = resolve_job(job_file(tmp_path, "beam = 3\nbatch-size = 5"), {"beam": 2}).settings
    assert (settings["beam"], settings["batch_size"], settings["seed"]) == (2, 5, 0)
    assert settings["train"] == str(tmp_path / "t.conllu")


def test_a_flag_may_replace_the_learner_of_a_job_that_tunes_another(tmp_path):
    path = job_file(tmp_path, 'learner = "mira"\nk_best = 4')
    assert "k_best" not in resolve_job(path, {"learner": "perceptron"}).settings


def test_a_job_saved_on_windows_reads_the_same(tmp_path):
    path = job_file(tmp_path, "beam = 3")
    clean = resolve_job(path, {}).settings
    (tmp_path / "job.toml").write_text(
        (tmp_path / "job.toml").read_text(), "utf-16", newline="\r\n"
    )
    assert resolve_job(path, {}).settings == clean


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("epoch = 3", "line 3: epoch is not a setting. Is it epochs?"),
        ('epochs = "3"', "line 3: epochs is '3', but must be a whole number"),
        ("epochs = true", "must be a whole number"),
        ("beam = 0", "must be between 1 and"),
        ("checkpoint_every = nan", "must be finite"),
        ("c2 = 3.0", "c2 is a setting of sgd, smd, lbfgs"),
        ('learner = "smd"', "smd cannot train beam-parser. Use --learner perceptron or mira"),
        ("fresh = true", "would discard the run"),
        ('dev = "a\\u0000"', "line 3: dev is .* must be a path"),
        ("[train2]\nepochs = 3", "line 3: train2 is a table"),
        ("batch_size = 2\nbatch-size = 3", "line 4: batch-size is set twice"),
        ("beam: 3", "not valid TOML.*line 3"),
    ],
)
def test_a_mistake_in_a_job_is_named(tmp_path, line, message):
    with pytest.raises(InputError, match=message):
        resolve_job(job_file(tmp_path, line), {})


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--epoch", 3], r"unknown argument --epoch \(is it --epochs\?\)"),
        (["--epochs", "many"], "--epochs: invalid int value"),
        (["--model", "crf"], "--model is 'crf', but must be one of beam-tagger"),
        (["--train", "x"], "No model is chosen"),
        (["--model", "chain", "--learner", "smd", "--parallel", "ipm"], "Use --parallel minibatch"),
    ],
)
def test_a_mistaken_flag_is_named(flags, message):
    with pytest.raises(InputError, match=message):
        call_command("train", *flags)


def test_a_mistyped_model_key_is_named(tmp_path):
    (tmp_path / "job.toml").write_text('modle = "chain"')
    with pytest.raises(InputError, match=r"line 1: modle is not a setting\. Is it model\?"):
        resolve_job(str(tmp_path / "job.toml"), {})


def test_a_tilde_in_out_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert resolve_job(job_file(tmp_path, 'out = "~/a"'), {}).settings["out"] == f"{tmp_path}/a"


def test_the_manual_names_every_setting():
    def named_in(*pages):
        text = "".join(page.read_text() for page in pages)
        return {name.replace("-", "_") for name in re.findall(r"`(?:--)?([\w-]+)[` ]", text)}

    assert {option.name for option in catalogue.JOB_OPTIONS} <= named_in(ROOT / "docs/training.md")
    assert set(catalogue.part_options()) <= named_in(*ROOT.glob("docs/*.md"))


def test_help_lists_every_setting(capsys):
    assert command.run(train.main, ["--help"]) == 0
    text = capsys.readouterr().out
    assert all(f"--{key.replace('_', '-')}" in text for key in catalogue.part_options())


def test_parts_that_share_a_key_agree_on_its_kind():
    for key, declarations in catalogue.part_options().items():
        assert len({option.kind for _, option in declarations}) == 1, key


@pytest.mark.parametrize("path", sorted(ROOT.glob("jobs/*.toml")), ids=lambda path: path.stem)
def test_every_shipped_job_resolves(path, tmp_path, monkeypatch):
    monkeypatch.setenv("HPCSTRUCT_DATA", str(tmp_path))
    lines = re.findall(r"^(?:train|dev) = .+", path.read_text(), re.MULTILINE)
    for name in re.findall(r'"(.+?)"', "".join(lines)):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    job = resolve_job(str(path), {}, is_experiment="[vary]" in path.read_text())
    assert job.settings["out"] == f"runs/{path.stem}"


def test_a_lattice_is_not_given_the_sample_of_text():
    with pytest.raises(InputError, match="such as shapes:train"):
        resolve_job(None, {"model": "lattice"})


@pytest.mark.parametrize("model", sorted(set(MODELS) - {"pipeline"}))
def test_a_model_s_settings_train_it_again(model):
    data = {"train": "shapes:dev"} if model == "lattice" else {}
    first = api.train(model=model, epochs=2, progress="none", **data)
    assert api.train(**first.settings).weights.tobytes() == first.weights.tobytes()


def test_the_beam_parser_averages_evenly_only_on_a_small_treebank():
    job = resolve_job(None, {"model": "beam-parser"})
    assert [sized_for(job, count).settings["average_power"] for count in (1500, 12_000)] == [1, 3]
