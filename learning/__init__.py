"""The maths, with no I/O: algorithms, losses, steps, streams, theory and regret."""
