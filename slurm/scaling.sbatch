#!/bin/bash
# Measure speed-up and waiting by strategy and rank count; the table ends the log. If the time
# runs out, submit it again: finished runs in DIR are kept.
#
#     sbatch --ntasks=48 slurm/scaling.sbatch JOB.toml --out DIR --ranks 4,12,48 [FLAG...]
#
#SBATCH --job-name=hpcstruct-scaling
#SBATCH --time=02:00:00
#SBATCH --output=hpcstruct-scaling-%j.log

set -eo pipefail
# SLURM runs a copy of this script, so ask it where the original is.
script=$(scontrol show job "$SLURM_JOB_ID" | sed -n 's/^ *Command=//p' | sort -u)
source "${HPCSTRUCT_SLURM:-$(dirname "${script%.sbatch*}")}/common.sh"

launcher="srun --mpi=$(mpi_plugin) --distribution=block --ntasks"
PYTHONPATH=$checkout${PYTHONPATH:+:$PYTHONPATH} "$python" -m benchmarks.study \
    --launcher "$launcher" --ranks "${SLURM_NTASKS:-1}" "$@"
