#!/bin/bash
# Submit with: flux batch jobs/flux.sh jobs/train_ddp.py CONFIG FOLDER [ARGUMENT ...]
#
# It saves and stops shortly before the time limit; submit it again to go on. For Cray MPICH, add `-o pmi=cray-pals`
# to `flux run`.
#
# flux: --job-name=hpcreader
# flux: --nodes=2
# flux: --exclusive
# flux: --time-limit=4h
set -euo pipefail
nodes=$(flux getattr size)

flux run --nodes="$nodes" --ntasks=$((nodes * 4)) --cores-per-task=8 --gpus-per-task=1 \
    --signal=SIGUSR1@180s -o cpu-affinity=per-task -o exit-on-error "${PYTHON:-python}" "$@"
