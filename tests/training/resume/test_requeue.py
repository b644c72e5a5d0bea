"""--fresh discards the old run once, whenever the requeues come."""

from tests.training.resume.runs import checkpoint, train


def test_fresh_counts_until_it_has_cleared_the_folder(out, monkeypatch, capsys):
    def start(job, restarts, *flags):
        monkeypatch.setenv("HPCSTRUCT_FRESH_ONCE", job)
        monkeypatch.setenv("SLURM_RESTART_COUNT", str(restarts))
        status = train(out, "--fresh", "--epochs", 1, *flags)
        return status, "Resuming" in capsys.readouterr().out

    assert start("job 1", 0) == (0, False)
    # The first start of job 2 never reached the folder.
    assert start("job 2", 1, "--seed", 5, "--time-budget", 0) == (75, False)
    assert start("job 2", 2, "--seed", 5) == (0, True)
    assert start("job 2", 0, "--seed", 6) == (0, False)  # a later job with the same number
    assert checkpoint(out)["settings"]["seed"] == 6
