#!/bin/bash
# Serves a model on a Slurm allocation, with one rank for each task. The arguments are llm-cluster's:
#
#   sbatch --nodes=2 --ntasks-per-node=8 --gpus-per-node=8 llm-cluster.sbatch serve /models/bloom
#
# The coordinator runs on the first node. `scancel --batch --signal=TERM JOB` drains it, as does the time limit.
#
#SBATCH --job-name=llm-cluster
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --signal=B:TERM@60
set -euo pipefail

# Open MPI knows the nodes by Slurm's names, which need not be their hostnames. One that is listed again gains a slot.
hostfile=$(srun printenv SLURMD_NODENAME | sort)
exec llm-cluster "$@" --hostfile <(printf '%s\n' "$hostfile")
