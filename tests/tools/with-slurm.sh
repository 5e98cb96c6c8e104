#!/usr/bin/env bash
# Runs a command beside a real single-node Slurm (Debian's slurm-wlm and munge).
# Everything is in new network and process namespaces, so the daemons can be reached on loopback
# only and end with the command.
set -euo pipefail
if [[ -z "${ATTN_IN_NAMESPACE:-}" ]]; then
    ATTN_IN_NAMESPACE=1 exec unshare --net --pid --fork --kill-child --mount-proc bash "$0" "$@"
fi
ip link set lo up
ip address add 127.0.0.2/8 dev lo  # with 127.0.0.1 alone, glibc resolves no IPv4 address for Slurm

home=$(mktemp -d)
trap 'rm -rf "$home"' EXIT
chmod 755 "$home"
mkdir "$home/state" "$home/spool"
head -c 1024 /dev/urandom >"$home/munge.key"
chmod 600 "$home/munge.key"
export SLURM_CONF="$home/slurm.conf"
cat >"$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=$(hostname -s)(127.0.0.1)
SlurmUser=$(id -un)
SlurmdUser=$(id -un)
AuthInfo=socket=$home/munge.socket,cred_expire=5
StateSaveLocation=$home/state
SlurmdSpoolDir=$home/spool
SlurmctldPidFile=$home/slurmctld.pid
SlurmdPidFile=$home/slurmd.pid
SlurmctldLogFile=$home/slurmctld.log
SlurmdLogFile=$home/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
NodeName=node NodeHostname=$(hostname -s) NodeAddr=127.0.0.1 CPUs=2 Gres=gpu:4
GresTypes=gpu
PartitionName=main Nodes=node Default=YES State=UP
PartitionName=unlisted Nodes=node Hidden=YES State=UP
CONF
# Slurm hands out whatever devices it is told are GPUs.
for n in 0 1 2 3; do ln -s /dev/null "$home/gpu$n"; done
echo "Name=gpu File=$home/gpu[0-3] Flags=nvidia_gpu_env" >"$home/gres.conf"

munged --force --socket="$home/munge.socket" --key-file="$home/munge.key" \
    --pid-file="$home/munge.pid" --log-file="$home/munge.log" --seed-file="$home/munge.seed"
slurmctld
slurmd -N node
for _ in $(seq 20); do
    [[ "$(sinfo --noheader --format=%t 2>/dev/null)" == idle ]] && { "$@"; exit; }
    sleep 0.5
done
tail "$home"/*.log >&2
exit 1
