"""A network whose processes are started by hand: its members, its owner and serving."""
