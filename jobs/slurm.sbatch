#!/bin/bash
# sbatch jobs/slurm.sbatch jobs/train_ddp.py CONFIG FOLDER [ARGUMENT ...]
#
# Options on sbatch's command line replace those below. If the site's default does not suit your MPI library, export
# SLURM_MPI_TYPE: usually pmix for Open MPI, pmi2 for MPICH. `srun hpcreader doctor` shows whether it does.
#
#SBATCH --job-name=hpcreader
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=8
#SBATCH --mem=0
#SBATCH --time=04:00:00
#SBATCH --signal=USR1@180
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail
folder=${3:?give a training script, a config and a folder}

# In some releases of Slurm, srun does not inherit --cpus-per-task.
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --kill-on-bad-exit "${PYTHON:-python}" "$@"

if [[ -e $folder/interrupted ]]; then
    scontrol requeue "$SLURM_JOB_ID"
fi
