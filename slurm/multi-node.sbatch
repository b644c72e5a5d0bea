#!/bin/bash
# Train on several nodes, and requeue until the run is finished:
#
#     sbatch --nodes=2 --ntasks-per-node=12 slurm/multi-node.sbatch JOB.toml --out DIR [FLAG...]
#
#SBATCH --job-name=hpcstruct
#SBATCH --nodes=2
#SBATCH --time=01:00:00
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --output=hpcstruct-%j.log

set -eo pipefail
# SLURM runs a copy of this script, so ask it where the original is.
script=$(scontrol show job "$SLURM_JOB_ID" | sed -n 's/^ *Command=//p' | sort -u)
source "${HPCSTRUCT_SLURM:-$(dirname "${script%.sbatch*}")}/common.sh"

train "$@"
