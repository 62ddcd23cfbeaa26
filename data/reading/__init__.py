"""From files, pipes and Python objects to rows, before anything is encoded."""
