#!/bin/bash
# Run a scenario across the nodes of a Slurm job:
#
#     sbatch slurm.sbatch scenario.toml --nodes 12 --out runs/big
#     sbatch slurm.sbatch --resume runs/big
#
# Activate the environment that has peergrad first; every node must see it at the same path.
# What follows the script's name goes to `peergrad run`.
#
#SBATCH --job-name=peergrad
#SBATCH --nodes=3
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=2
#SBATCH --time=00:30:00
# SIGINT a minute before the limit ends the run in good order, ready for --resume.
#SBATCH --signal=B:INT@60

# No srun here: peergrad starts one step on each node, and spreads the agents by their CPUs.
exec peergrad run --headless "$@"
