"""Graphs, combination weights and the bootstrap server."""
