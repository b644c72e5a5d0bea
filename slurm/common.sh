# shellcheck shell=bash
# What the batch scripts share. docs/clusters.md says what a cluster may need to change.

# Load your cluster's modules here, for example:
# module load openmpi

# srun would otherwise repeat sbatch's --export, and keep these scripts' variables from the ranks.
export SLURM_EXPORT_ENV=ALL
unset SRUN_EXPORT_ENV

# A job that is submitted from within an srun step inherits what srun set for that step.
if [[ -n ${SLURM_STEP_NUM_TASKS:-} ]]; then
    unset "${!SLURM_STEP@}" "${!SLURM_CPU_BIND@}" SLURM_DISTRIBUTION
    unset PMI_{FD,JOBID,RANK,SIZE} PMIX_{NAMESPACE,RANK} "${!PMIX_SERVER_@}"
    if [[ ${SLURM_MPI_TYPE:-} == @(none|pmi2|pmix*) ]]; then unset SLURM_MPI_TYPE; fi
fi

checkout=$(dirname "${BASH_SOURCE[0]}")/..
if [[ -n ${HPCSTRUCT_PYTHON:-} ]]; then
    python=$HPCSTRUCT_PYTHON
elif [[ -z ${VIRTUAL_ENV:-} && -x $checkout/.venv/bin/python ]]; then
    python=$checkout/.venv/bin/python
else
    python=python3
fi

command=train

refuse() {
    echo "error: $*" >&2
    exit 2
}

# With the wrong plugin, srun starts ranks that cannot find each other.
mpi_plugin() {
    local chosen=${HPCSTRUCT_MPI_TYPE:-${SLURM_MPI_TYPE:-}}
    if [[ -n $chosen ]]; then
        echo "$chosen"
        return
    fi
    MPI4PY_RC_INITIALIZE=0 "$python" -c '
from mpi4py import MPI
print("pmix" if MPI.get_vendor()[0] == "Open MPI" else "pmi2")'
}

# In an array, one task's SLURM_JOB_ID is that of the whole array, and would requeue every task.
# The array's variables may instead come from a job that submitted this one.
this_task() {
    if [[ $(scontrol show job "$SLURM_JOB_ID") == *" ArrayJobId="* ]]; then
        echo "${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID"
    else
        echo "$SLURM_JOB_ID"
    fi
}

# train JOB.toml [FLAG...]: run $command on all the job's tasks, and requeue if there is more to do.
train() {
    (($# > 0)) || refuse "no job was given. Name a job file after the script."
    # No script sets a number of tasks: SLURM would combine its --ntasks with the user's
    # --ntasks-per-node, or the reverse, and then refuse the job or run too few ranks.
    if [[ -z ${SLURM_NTASKS:-}${SLURM_NTASKS_PER_NODE:-} ]]; then
        echo "warning: one rank a node. For more, give sbatch --ntasks or --ntasks-per-node." >&2
    fi
    local plugin status=0
    # After a requeue, --fresh counts only if no earlier start got as far as clearing the folder.
    export HPCSTRUCT_FRESH_ONCE="job $SLURM_JOB_ID of ${SLURM_CLUSTER_NAME:-this cluster}"
    plugin=$(mpi_plugin) || refuse "$python cannot load MPI. Load its module, or set HPCSTRUCT_PYTHON."

    # A job that gives up on a silent rank is killed as a whole, so it says so through this file.
    export HPCSTRUCT_GAVE_UP_FILE=$PWD/.hpcstruct-$SLURM_JOB_ID.gave-up
    # A hung job gives up after eleven times this, which must fall within the scripts' warning.
    export HPCSTRUCT_STOP_SECONDS=${HPCSTRUCT_STOP_SECONDS:-10}

    # This shell must outlive a cancellation, or SLURM would not wait for the checkpoint.
    local is_ending=false
    trap 'is_ending=true' TERM
    trap : USR1
    # A rank that exits with 75 must not make srun kill the others. If a rank dies instead,
    # --wait ends the others a minute later.
    srun --mpi="$plugin" --kill-on-bad-exit=0 --wait=60 \
        "$python" -m "hpcstruct.$command" "$@" || status=$?
    if rm "$HPCSTRUCT_GAVE_UP_FILE" 2>/dev/null; then
        status=75
    fi

    # 75 means stopped with a checkpoint. 128 + USR1 means that the time-limit warning killed
    # Python while it was starting or exiting, when it has no handler.
    if ((status == 75 || status == 128 + $(kill -l USR1))) && ! $is_ending &&
        [[ $(squeue --noheader --jobs="$(this_task)" --format=%T) != @(COMPLETING|CANCELLED) ]]; then
        echo "requeueing job $(this_task)"
        scontrol requeue "$(this_task)"
    fi
    exit "$status"
}
