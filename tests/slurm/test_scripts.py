"""The shipped scripts under a real SLURM. Run these with `make test-slurm`."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pytest

from tests.support import ROOT, TWO_NODES, run_command
from tests.training.resume.runs import (
    ENDLESS,
    JOB,
    assert_as_if_uninterrupted,
    assert_resumes_exactly,
    checkpoint,
    epochs_saved,
    train,
    wait_until,
)

pytestmark = [
    pytest.mark.slurm,
    pytest.mark.skipif("HPCSTRUCT_TEST_CLUSTER" not in os.environ, reason="run make test-slurm"),
]

JOB_FILE = "the job.toml"
ENDED = ("COMPLETED", "FAILED", "CANCELLED")


def slurm(*line):
    return subprocess.run(line, check=True, stdout=subprocess.PIPE, text=True, timeout=60).stdout


def controller_log():
    return Path(os.environ["HPCSTRUCT_TEST_CLUSTER"], "slurmctld.log").read_text()


class Cluster:
    """Jobs start endless. One is given an end, by editing its file, while it waits in the queue."""

    def __init__(self, folder):
        self.folder = folder
        shutil.copytree(ROOT / "slurm", folder / "my scripts")
        self.set_epochs(ENDLESS)

    def set_epochs(self, epochs):
        settings = {**dict(zip(JOB[::2], JOB[1::2], strict=True)), "--epochs": epochs}
        lines = (
            f"{key[2:]} = {json.dumps(value, default=str)}\n" for key, value in settings.items()
        )
        (self.folder / JOB_FILE).write_text("".join(lines))

    def submit(self, script, options, *flags):
        line = ["sbatch", "--parsable", *options, f"my scripts/{script}", JOB_FILE, *flags]
        return slurm(*line).strip()

    def log(self, job):
        path = self.folder / f"hpcstruct-{job}.log"
        return path.read_text() if path.exists() else ""

    def field(self, job, name):
        return re.search(rf"\b{name}=(\S+)", slurm("scontrol", "show", "job", job))[1]

    def wait_for_training(self, job):
        self._wait(job, lambda: "epoch 2/" in self.log(job))

    def wait_for(self, job, state):
        self._wait(job, lambda: self.field(job, "JobState") == state)

    def finish_requeued(self, job, out):
        self.wait_for(job, "PENDING")
        self.set_epochs(epochs_saved(out) + 2)
        self.restart(job)
        assert "Stopped by SIGUSR1" in self.log(job) and "Resuming" in self.log(job)

    def restart(self, job):
        self._wait(job, lambda: "requeueing" in self.log(job))
        self.wait_for(job, "PENDING")
        time.sleep(2)  # a node refuses a job in the same second in which it ended there
        slurm("scontrol", "update", f"JobId={job}", "TimeLimit=60", "StartTime=now")
        self.wait_for(job, "COMPLETED")
        assert self.field(job, "Restarts") == "1"

    def _wait(self, job, condition):
        def is_settled():
            return condition() or self.field(job, "JobState") in ENDED

        wait_until(is_settled, lambda: self.log(job)[-2000:], pause=0.2)
        assert condition(), slurm("scontrol", "show", "job", job) + self.log(job)[-2000:]


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HPCSTRUCT_PYTHON", sys.executable)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    yield Cluster(tmp_path)
    slurm("scancel", "--partition=main")


def stand_in_for_python(folder):
    """A program that shows what srun starts, so that 48 ranks need not train."""
    (python := folder / "python").write_text(
        f'#!/bin/sh\n[ "$1" = -c ] && exec "{sys.executable}" "$@"\n'
        'echo "rank on $SLURMD_NODENAME with $SLURM_MPI_TYPE, for $HPCSTRUCT_FRESH_ONCE"\n'
    )
    python.chmod(0o755)
    return str(python)


def ranks_by_node(cluster, job):
    cluster.wait_for(job, "COMPLETED")
    return sorted(Counter(re.findall(r"rank on (\w+)", cluster.log(job))).values())


@pytest.mark.parametrize(("ranks", "nodes"), [(4, [4]), (24, [24]), (5, [2, 3]), (48, [24, 24])])
def test_plan_s_line_starts_the_ranks_that_it_planned(ranks, nodes, cluster, tmp_path, monkeypatch):
    cluster.set_epochs(1)
    (tmp_path / "slurm").symlink_to(ROOT / "slurm")
    plan = run_command("plan", JOB_FILE, "--out", "run", "--ranks", ranks, "--nodes", len(nodes))
    monkeypatch.setenv("HPCSTRUCT_PYTHON", stand_in_for_python(tmp_path))
    job = slurm(*shlex.split(plan.stdout.splitlines()[-1])).split()[-1]
    assert ranks_by_node(cluster, job) == nodes


@pytest.mark.parametrize(
    ("script", "options", "nodes"),
    [
        ("one-node", ["--ntasks-per-node=4"], [4]),
        ("one-node", ["--ntasks-per-node=24"], [24]),
        ("multi-node", ["--ntasks=48"], [24, 24]),
        ("multi-node", [], [1, 1]),
    ],
)
def test_either_way_of_counting_tasks_is_obeyed(script, options, nodes, cluster, monkeypatch):
    monkeypatch.setenv("HPCSTRUCT_PYTHON", stand_in_for_python(cluster.folder))
    job = cluster.submit(f"{script}.sbatch", options)
    assert ranks_by_node(cluster, job) == nodes
    assert ("warning: one rank a node" in cluster.log(job)) == (not options)


@pytest.mark.parametrize("export", ["NONE", "HOME"])
def test_the_script_s_variables_reach_the_ranks_under_any_export(export, cluster, tmp_path):
    (tmp_path / ".venv/bin").mkdir(parents=True)
    stand_in_for_python(tmp_path / ".venv/bin")
    job = cluster.submit("one-node.sbatch", ["--ntasks=1", f"--export={export}"])
    cluster.wait_for(job, "COMPLETED")
    assert f"for job {job} of test" in cluster.log(job)


@pytest.mark.parametrize(
    ("before", "plugin"),
    [
        (["srun", "--mpi=pmix"], "pmi2"),
        (["env", "SLURM_MPI_TYPE=pmix"], "pmix"),
        (["srun", "--mpi=pmi2", "env", "HPCSTRUCT_MPI_TYPE=pmix"], "pmix"),
    ],
)
def test_only_the_user_chooses_the_mpi_plugin(before, plugin, cluster, monkeypatch):
    monkeypatch.setenv("HPCSTRUCT_PYTHON", stand_in_for_python(cluster.folder))
    line = ["sbatch", "--parsable", "--ntasks=2", "my scripts/one-node.sbatch", JOB_FILE]
    job = slurm(*before, *line).strip()
    assert ranks_by_node(cluster, job) == [2]
    assert f"with {plugin}," in cluster.log(job)


def test_an_array_refuses_a_seed_that_it_would_override(cluster):
    array = cluster.submit("array.sbatch", ["--array=1"], "--out", "runs", "--seed=7")
    cluster.wait_for(f"{array}_1", "FAILED")
    assert "Drop --seed" in cluster.log(f"{array}_1")


def test_a_job_near_its_time_limit_requeues_and_ends_with_the_same_weights(cluster, tmp_path):
    job = cluster.submit("one-node.sbatch", ["--ntasks=2"], "--out", "the run", "--fresh")
    cluster.wait_for_training(job)
    # SLURM looks at the limits twice a minute. Until then, spare the test more epochs to check.
    slurm("scancel", "--signal=STOP", job)
    slurm("scontrol", "update", f"JobId={job}", "TimeLimit=2")
    wait_until(lambda: "warning signal" in controller_log(), controller_log, pause=0.2)
    slurm("scancel", "--signal=CONT", job)
    cluster.finish_requeued(job, tmp_path / "the run")
    assert cluster.log(job).count("2 ranks on 1 node") == 2
    assert_as_if_uninterrupted(tmp_path / "the run")


def test_a_requeue_before_the_folder_is_cleared_keeps_fresh(cluster, tmp_path, monkeypatch):
    assert train(tmp_path / "run", "--epochs", 2) == 0
    cluster.set_epochs(1)
    python = tmp_path / "python"  # On the first start it dies as if of an early USR1.
    python.write_text(
        f'#!/bin/sh\n[ "$SLURM_RESTART_COUNT" ] || kill -USR1 $$\nexec "{sys.executable}" "$@"\n'
    )
    python.chmod(0o755)
    monkeypatch.setenv("HPCSTRUCT_PYTHON", str(python))
    monkeypatch.setenv("SLURM_MPI_TYPE", "pmi2")
    # As if an array's task had submitted the job, which must still requeue itself.
    monkeypatch.setenv("SLURM_ARRAY_JOB_ID", "9999")
    monkeypatch.setenv("SLURM_ARRAY_TASK_ID", "1")
    job = cluster.submit("one-node.sbatch", ["--ntasks=1"], "--out", "run", "--fresh")
    cluster.restart(job)
    assert epochs_saved(tmp_path / "run") == 1


def test_a_job_with_a_frozen_rank_gives_up_and_requeues(cluster, tmp_path, monkeypatch):
    monkeypatch.setenv("HPCSTRUCT_STOP_SECONDS", "2")
    flags = "--out", "run", "--checkpoint-every", "0.1"
    job = cluster.submit("one-node.sbatch", ["--ntasks=2"], *flags)
    cluster._wait(job, (tmp_path / "run/checkpoint.h5").exists)
    tasks = slurm("scontrol", "listpids", f"{job}.0")
    os.kill(int(re.search(r"^(\d+) .* 1 *$", tasks, re.MULTILINE)[1]), signal.SIGSTOP)
    slurm("scancel", "--signal=USR1", job)
    cluster.wait_for(job, "PENDING")
    assert re.search(r"error: rank 1 on \S+ did not answer", cluster.log(job))
    assert_resumes_exactly(tmp_path / "run")


def test_two_nodes_requeue_together(cluster, tmp_path, monkeypatch):
    for name, value in TWO_NODES.items():
        if "CLIQUES" not in name:  # the nodes are SLURM's own
            monkeypatch.setenv(name, value)
    job = cluster.submit("multi-node.sbatch", ["--ntasks-per-node=2"], "--out", "run")
    cluster.wait_for_training(job)
    slurm("scancel", "--signal=USR1", job)
    cluster.finish_requeued(job, tmp_path / "run")
    assert cluster.log(job).count("4 ranks on 2 nodes") == 2
    assert_as_if_uninterrupted(tmp_path / "run")


@pytest.mark.skipif(not shutil.which("mpirun.openmpi"), reason="needs Debian's openmpi-bin")
def test_a_cancelled_open_mpi_job_saves_and_stays_cancelled(cluster, tmp_path, monkeypatch):
    monkeypatch.setenv("MPI4PY_MPIABI", "openmpi")
    job = cluster.submit("one-node.sbatch", ["--ntasks=2"], "--out", "run")
    cluster.wait_for_training(job)
    slurm("scancel", job)
    cluster.wait_for(job, "CANCELLED")
    assert "2 ranks" in cluster.log(job) and "Stopped by SIGTERM" in cluster.log(job)
    assert "requeueing" not in cluster.log(job)
    assert_resumes_exactly(tmp_path / "run")


def test_a_task_of_an_array_requeues_only_itself(cluster, tmp_path):
    array = cluster.submit("array.sbatch", ["--array=1-2", "--ntasks=1"], "--out", "all seeds")
    other, last = f"{array}_1", f"{array}_2"
    cluster.wait_for_training(other)
    cluster.wait_for_training(last)
    assert cluster.field(last, "JobId") == array  # the number that also means the whole array
    slurm("scancel", "--signal=USR1", last)
    cluster.finish_requeued(last, tmp_path / "all seeds/seed-2")
    assert (cluster.field(other, "JobState"), cluster.field(other, "Restarts")) == ("RUNNING", "0")
    slurm("scancel", other)
    assert_as_if_uninterrupted(tmp_path / "all seeds/seed-2", "--seed", 2)


def test_an_array_sweeps_settings_and_a_bad_line_fails_alone(cluster, tmp_path):
    cluster.set_epochs(1)
    (tmp_path / "a sweep").write_text("--batch-size '7' --seed 3\r\n--beem 2\n--out b\n")
    options = ["--array=1-4", "--ntasks=1"]
    array = cluster.submit("array.sbatch", options, "--out=runs", "--sweep", "a sweep")
    cluster.wait_for(f"{array}_1", "COMPLETED")
    settings = checkpoint(tmp_path / "runs/line-1")["settings"]
    assert (settings["batch_size"], settings["seed"]) == (7, 3)
    causes = "unknown argument --beem", "Drop its --out", "no flags on line 4"
    for task, cause in enumerate(causes, 2):
        cluster.wait_for(f"{array}_{task}", "FAILED")
        assert cause in cluster.log(f"{array}_{task}")


def test_an_experiment_requeues_and_finishes_its_trials(cluster, tmp_path):
    flags = "--out", "run", "--vary", "beam=1,2"
    job = cluster.submit("experiment.sbatch", ["--ntasks=2"], *flags)
    cluster._wait(job, lambda: "to do" in cluster.log(job))
    slurm("scancel", "--signal=USR1", job)
    cluster.wait_for(job, "PENDING")
    cluster.set_epochs(2)
    cluster.restart(job)
    lines = (tmp_path / "run/results.jsonl").read_text().splitlines()
    assert [json.loads(line)["status"] for line in lines] == ["finished"] * 3
