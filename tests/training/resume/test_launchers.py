"""One run, passed between simulated nodes and between MPI libraries."""

import shutil
import signal

import pytest

from tests.support import TWO_NODES
from tests.training.resume.runs import assert_as_if_uninterrupted, epochs_saved, running, train

OPEN_MPI = {
    "MPI4PY_MPIABI": "openmpi",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_oob_tcp_if_include": "lo",
}


def stop_then_finish(out, **how):
    """Resume a lone process's run on 4 ranks, signal it, and finish on 3. Returns their output."""
    assert train(out, "--time-budget", 0) == 75
    with running(out, ranks=4, **how) as job:
        job.wait_for("epoch 2/")
        job.process.send_signal(signal.SIGUSR1)
        assert job.status() == 75
        said = job.said()
    with running(out, "--epochs", epochs_saved(out) + 2, ranks=3, **how) as job:
        assert job.status() == 0
        said += job.said()
    assert said.count("Resuming") == 2
    assert_as_if_uninterrupted(out)
    return said


def test_across_two_nodes_over_tcp(out):
    said = stop_then_finish(out, env=TWO_NODES)
    assert "4 ranks on 2 nodes" in said and "3 ranks on 2 nodes" in said


@pytest.mark.skipif(not shutil.which("mpirun.openmpi"), reason="needs Debian's openmpi-bin")
def test_under_open_mpi(out):
    env = OPEN_MPI | {"OMPI_MCA_osc": "ucx"}  # as on many clusters, though it shares no memory
    said = stop_then_finish(out, env=env, launcher=("mpirun.openmpi", "--oversubscribe"))
    assert "4 ranks on 1 node" in said
