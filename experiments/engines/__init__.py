"""The three ways to run a trial: live processes, virtual time, and arrays."""
