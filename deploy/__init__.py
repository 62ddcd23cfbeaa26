"""Starting, watching and stopping processes: here, over ssh and under Slurm."""
