# shellcheck shell=bash
# What the batch scripts share. docs/clusters.md says what a site may need to change.

# Load your site's modules here, for example:
# module load openmpi

checkout=$(dirname "${BASH_SOURCE[0]}")/..
if [[ -n ${HPCSTRUCT_PYTHON:-} ]]; then
    python=$HPCSTRUCT_PYTHON
elif [[ -z ${VIRTUAL_ENV:-} && -x $checkout/.venv/bin/python ]]; then
    python=$checkout/.venv/bin/python
else
    python=python3
fi

refuse() {
    echo "error: $*" >&2
    exit 2
}

# With the wrong plugin, srun starts ranks that cannot find each other.
mpi_plugin() {
    MPI4PY_RC_INITIALIZE=0 "$python" -c '
from mpi4py import MPI
print("pmix" if MPI.get_vendor()[0] == "Open MPI" else "pmi2")'
}

# One task of an array has the whole array's number, so a plain number would requeue them all.
this_task() {
    if [[ -n ${SLURM_ARRAY_JOB_ID:-} ]]; then
        echo "${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID"
    else
        echo "$SLURM_JOB_ID"
    fi
}

# train JOB.toml [FLAG...]: train on all the job's tasks, and requeue if there is more to do.
train() {
    (($# > 0)) || refuse "no job was given. Name a job file after the script."
    local arguments=() argument plugin status=0
    for argument; do
        # A requeued job must keep what it did before.
        [[ $argument == --fresh && ${SLURM_RESTART_COUNT:-0} -gt 0 ]] || arguments+=("$argument")
    done
    plugin=${SLURM_MPI_TYPE:-$(mpi_plugin)} ||
        refuse "$python cannot load MPI. Load its module, or set HPCSTRUCT_PYTHON."

    # This shell must outlive a cancellation, or SLURM would not wait for the checkpoint.
    local is_ending=false
    trap 'is_ending=true' TERM
    trap : USR1
    # Ranks that exit with 75 must not get the others killed; --wait ends those of a dead rank.
    srun --mpi="$plugin" --kill-on-bad-exit=0 --wait=60 \
        "$python" -m hpcstruct.train "${arguments[@]}" || status=$?

    # The second status means that the warning came while Python itself was starting or ending.
    if ((status == 75 || status == 128 + $(kill -l USR1))) && ! $is_ending &&
        [[ $(squeue --noheader --jobs="$(this_task)" --format=%T) != @(COMPLETING|CANCELLED) ]]; then
        echo "requeueing job $(this_task)"
        scontrol requeue "$(this_task)"
    fi
    exit "$status"
}
