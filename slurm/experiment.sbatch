#!/bin/bash
# Run an experiment on any number of nodes, and requeue until it is finished:
#
#     sbatch --ntasks=48 slurm/experiment.sbatch jobs/wikigold-search.toml --out DIR [FLAG...]
#
#SBATCH --job-name=hpcstruct-experiment
#SBATCH --time=01:00:00
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --output=hpcstruct-%j.log

set -eo pipefail
# SLURM runs a copy of this script, so ask it where the original is.
script=$(scontrol show job "$SLURM_JOB_ID" | sed -n 's/^ *Command=//p' | sort -u)
source "${HPCSTRUCT_SLURM:-$(dirname "${script%.sbatch*}")}/common.sh"

command=experiment
train "$@"
