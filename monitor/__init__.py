"""Listening to the agents while they run, and showing how they stand."""
