"""What the public checks raise."""

from peergrad.learning.errors import PeergradError


class CheckError(PeergradError, AssertionError):
    """A loss or an algorithm failed a check. The text says where, and the likely cause."""
