"""One node: its state machine, its asyncio runtime and its checkpoints."""
