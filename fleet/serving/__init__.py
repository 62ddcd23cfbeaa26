"""`agent --serve`: predictions, health and metrics over HTTP."""
