#!/bin/bash
# jobs/mpirun.sh RANKS jobs/train_ddp.py CONFIG FOLDER [ARGUMENT ...]
#
# For Open MPI and MPICH. Put the hosts in MPIRUN, as in MPIRUN="mpirun -hostfile hosts", unless mpirun gets them from
# a scheduler. Send this process SIGUSR1 to save and stop, and run the same command to go on.
set -euo pipefail
ranks=${1:?give the number of ranks, a training script, a config and a folder}
shift
read -ra mpirun <<<"${MPIRUN:-mpirun}"
python=$(command -v "${PYTHON:-python}") # other nodes may have another PATH

# Open MPI may otherwise bind a rank, with all the reader's threads, to one core.
exec "${mpirun[@]}" -n "$ranks" --bind-to none "$python" "$@"
