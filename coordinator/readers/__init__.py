"""Graphs and weight matrices as people keep them."""
