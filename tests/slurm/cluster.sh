#!/bin/bash
# Run a command beside a real two-node SLURM cluster on loopback, then stop the cluster:
#
#     tests/slurm/cluster.sh python -m pytest tests/slurm
#
# Needs root and Debian's slurm-wlm, munge, libpmix-dev and iproute2.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin

for program in munged slurmctld slurmd sbatch; do
    command -v $program >/dev/null || { echo "no $program: install slurm-wlm and munge" >&2; exit 2; }
done
((EUID == 0)) || { echo "the SLURM daemons need root" >&2; exit 2; }

# In a network of its own, where that is allowed, nothing can clash with the cluster or reach it.
host=$(hostname -s)
if [[ ${1:-} == --isolated ]]; then
    shift
    ip link set lo up
    ip address add 127.0.0.2/8 dev lo # with no second address, SLURM cannot resolve the first
    address=127.0.0.1 binding=''
elif unshare --net ip link set lo up 2>/dev/null; then
    exec unshare --net "$0" --isolated "$@"
else
    address=$host binding=CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
fi

unset "${!SLURM_@}" "${!SBATCH_@}"
home=$(mktemp -d /tmp/hpcstruct-slurm.XXXXXX)
export HPCSTRUCT_TEST_CLUSTER=$home SLURM_CONF=$home/slurm.conf
daemons=()

wait_until() {
    local deadline=$((SECONDS + 30))
    while ((SECONDS < deadline)); do
        if "$@"; then return; fi
        sleep 0.2
    done
    echo "gave up waiting until $*" >&2
    tail -n 20 "$home"/*.log >&2
    return 1
}
nodes_are_idle() { [[ $(sinfo --noheader --format='%D %t' 2>/dev/null) == '2 idle' ]]; }
queue_is_empty() { [[ -z $(squeue --noheader 2>/dev/null) ]]; }

stop() {
    set +e
    scancel --partition=main 2>/dev/null && wait_until queue_is_empty
    for daemon in "${daemons[@]}"; do
        kill "$daemon" && wait "$daemon"
    done
    rm -rf "$home"
}
start() {
    setsid "$@" >>"$home/$1.log" 2>&1 &
    daemons=($! "${daemons[@]}") # stopped in reverse, munge last
}
trap stop EXIT
trap 'exit 130' INT TERM

chmod 755 "$home"
mkdir "$home"/{state,spool-one,spool-two}
cat >"$SLURM_CONF" <<END
ClusterName=test
SlurmctldHost=$host($address)
SlurmctldPort=16817
$binding
MessageTimeout=5
SlurmctldDebug=debug
SlurmUser=root
AuthInfo=socket=$home/munge.socket,cred_expire=10
StateSaveLocation=$home/state
SlurmdSpoolDir=$home/spool-%n
SlurmctldPidFile=$home/slurmctld.pid
SlurmdPidFile=$home/slurmd-%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
ReturnToService=2
KillWait=20
MpiDefault=none
MailProg=/bin/true
NodeName=one NodeHostname=$host NodeAddr=$address Port=16818 CPUs=24 RealMemory=16000
NodeName=two NodeHostname=$host NodeAddr=$address Port=16819 CPUs=24 RealMemory=16000
PartitionName=main Nodes=ALL Default=YES MaxTime=INFINITE State=UP
END
# No control group is used, but slurmd dies if it cannot tell the machine's layout.
echo CgroupPlugin=cgroup/v1 >"$home/cgroup.conf"

mungekey --create --keyfile="$home/munge.key"
start munged --foreground --force --key-file="$home/munge.key" --socket="$home/munge.socket" \
    --pid-file="$home/munge.pid" --seed-file="$home/munge.seed"
wait_until test -S "$home/munge.socket"
start slurmctld -D -c
start slurmd -D -N one
start slurmd -D -N two
wait_until nodes_are_idle

"$@"
