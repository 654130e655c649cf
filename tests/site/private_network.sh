#!/bin/sh
# Under `unshare --net`: run a command on a network that has an address, but no way out.
set -e
PATH=$PATH:/usr/sbin:/sbin
ip link set lo up
ip link add inside type veth peer name other_end
ip address add 10.99.0.1/24 dev inside
ip link set inside up
ip link set other_end up
until ip link show inside | grep -q "state UP"; do sleep 0.02; done
exec "$@"
