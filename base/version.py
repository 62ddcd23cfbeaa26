"""The one place that holds peergrad's version. Both pyproject.toml files read it."""

VERSION = "0.2.0"
