"""Today's code on released files of models on an encoder; see tests/stored/store.py.

Their layers were made narrower than the defaults, so that the files are tiny.
"""

import numpy as np
import pytest

from tests.stored.store import predictions, unseen_data
from tests.stored.test_stored import FOLDER, stored_model, unpack_checkpoint
from tests.support import call_command, model_weights

JOBS = sorted(FOLDER.glob("version-*/encoder/*.toml"))


@pytest.mark.parametrize("job", JOBS, ids=lambda job: job.stem)
def test_a_model_predicts_what_it_did_and_its_checkpoint_ends_alike(job, tmp_path, monkeypatch):
    monkeypatch.chdir(job.parent)
    flags = "--encoder", "tiny", "-o", tmp_path / "predicted"
    assert call_command("predict", job.with_suffix(".model.h5"), unseen_data(job), *flags) == 0
    assert (tmp_path / "predicted").read_text() == predictions(job).read_text()
    checkpoint, finished = unpack_checkpoint(job, tmp_path), stored_model(job)["weights"]
    assert call_command("train", job, "--out", tmp_path) == 0
    # Without bfloat16 a processor rounds otherwise, so the error is weighed against the work left.
    left = np.linalg.norm(finished - checkpoint["best_weights"])
    assert np.linalg.norm(finished - model_weights(tmp_path)) < 0.2 * left
