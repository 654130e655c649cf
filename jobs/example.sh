#!/usr/bin/env bash
# Sets everything up, then runs the built-in example on 2 ranks.
set -euo pipefail
source "$(dirname "$0")/setup.sh" ""
# Open MPI would refuse a container's root user, or a machine with one core.
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1
mpiexec -n 2 hpcreader run "$root/sample_lists/example.yaml" --epochs 3
