#!/bin/bash
# Train once per seed, into DIR/seed-N, or once per line of flags in FILE, into DIR/line-N:
#
#     sbatch --array=1-5 --ntasks=4 slurm/array.sbatch JOB.toml --out DIR [--sweep FILE] [FLAG...]
#
#SBATCH --job-name=hpcstruct
#SBATCH --array=1-3
#SBATCH --nodes=1
#SBATCH --time=01:00:00
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --output=hpcstruct-%A_%a.log

set -eo pipefail
# SLURM runs a copy of this script, so ask it where the original is.
script=$(scontrol show job "$SLURM_JOB_ID" | sed -n 's/^ *Command=//p' | sort -u)
source "${HPCSTRUCT_SLURM:-$(dirname "${script%.sbatch*}")}/common.sh"

out='' sweep='' arguments=()
while (($# > 0)); do
    case $1 in
        --out=* | --sweep=*) set -- "${1%%=*}" "${1#*=}" "${@:2}"; continue ;;
        --out) out=${2:-}; shift ;;
        --sweep) sweep=${2:-}; shift; [[ -n $sweep ]] || refuse "--sweep needs a file." ;;
        *) arguments+=("$1") ;;
    esac
    shift || true
done
[[ -n $out ]] || refuse "the tasks' folders have no parent. Give --out DIR."

# has_flag FLAG WORD...
has_flag() {
    local word
    for word in "${@:2}"; do
        if [[ ${word%%=*} == "$1" ]]; then return; fi
    done
    return 1
}

task=$SLURM_ARRAY_TASK_ID
if [[ -z $sweep ]]; then
    if has_flag --seed "${arguments[@]}"; then
        refuse "each task's number is its seed. Drop --seed, and name the seeds with --array."
    fi
    train "${arguments[@]}" --seed "$task" --out "$out/seed-$task"
else
    [[ -f $sweep ]] || refuse "$sweep: no such file. Give --sweep a file with flags on each line."
    line=$(awk -v task="$task" 'NR == task' "$sweep" | tr -d '\r')
    line=${line#$'\xef\xbb\xbf'}
    [[ $line == *[![:space:]]* ]] || refuse "$sweep has no flags on line $task. Correct --array."
    # xargs honours quotes and, unlike eval, runs nothing that the line holds.
    words=$(xargs printf '%s\n' <<<"$line") || refuse "$sweep, line $task: close the quote."
    mapfile -t flags <<<"$words"
    if has_flag --out "${flags[@]}"; then
        refuse "$sweep, line $task: this task trains into $out/line-$task. Drop its --out."
    fi
    train "${arguments[@]}" "${flags[@]}" --out "$out/line-$task"
fi
