"""Listening to agents, scoring them, and showing and storing what happened."""
