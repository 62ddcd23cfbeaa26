"""report.html, and the stored runs and sweeps that it is made from."""
