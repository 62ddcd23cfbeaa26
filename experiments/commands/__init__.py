"""One Typer command per module. Heavy imports stay inside the functions, so `--help` is quick."""
