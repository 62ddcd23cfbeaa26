"""The papers' experiments: ordinary scenarios on the batch engine, and what they show."""
