#!/bin/sh
# Stands in for ssh: run a command on this machine, under another host name.
name=$1
shift
exec unshare --uts sh -c "hostname $name && $*"
