import pytest

from hpcstruct import api
from tests.models.pipeline.samples import JOB
from tests.support import call_command


@pytest.fixture(scope="session")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("pipeline")
    assert call_command("train", *JOB, "--out", out) == 0
    return out


@pytest.fixture(scope="session")
def pipeline(run):
    return api.load(run)
