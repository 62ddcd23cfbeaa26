"""`peergrad supervise`"""

import os


def supervise() -> None:
    """Be a host's supervisor, on standard input and output. `run --hosts` calls this by ssh."""
    from peergrad.deploy.supervise import COMMAND

    # A fresh interpreter, or every agent would carry what the command line has loaded.
    os.execv(COMMAND[0], [*COMMAND, "--remote"])
