"""Scenarios, data files, the three engines, sweeps, the papers and the command line."""
