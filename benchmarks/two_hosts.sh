#!/bin/sh
# two_hosts.sh MPIEXEC COMMAND...: one MPICH rank on each of two hosts, joined by a veth pair and to nothing else.
# Run it under `unshare --net --mount`.
set -eu
mpiexec=$1
shift
mount -t tmpfs none /run
ip link set lo up
ip netns add host1
ip netns add host2
ip link add wire netns host1 type veth peer name wire netns host2
for number in 1 2; do
    ip -n host$number address add 10.0.0.$number/24 dev wire
    ip -n host$number link set lo up
    ip -n host$number link set wire up
    # Linux's own default. A host that is set to BBR spends half its time on pacing timers.
    ip -n host$number route replace 10.0.0.0/24 dev wire congctl cubic
done
for number in 1 2; do
    until ip -n host$number link show wire | grep -q 'state UP'; do sleep 0.1; done
done
export MPIR_CVAR_NUM_CLIQUES=2 UCX_TLS=tcp,self UCX_NET_DEVICES=wire
exec "$mpiexec" -n 1 ip netns exec host1 "$@" : -n 1 ip netns exec host2 "$@"
