"""Finding the address at which the other hosts reach this one."""

import contextlib
import ipaddress
import os
import socket

from peergrad.protocol.addresses import facing

LOOPBACK_IP = "127.0.0.1"


def is_loopback(ip: str) -> bool:
    return ipaddress.ip_address(ip).is_loopback


def endpoint(ip: str, port: int | None) -> str:
    """In ZeroMQ's form. With no port, any."""
    return f"tcp://{f'[{ip}]' if ':' in ip else ip}:{port or '*'}"


def resolve(name: str) -> str:
    """A numeric address, IPv4 if there is one."""
    found = socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)
    return str(min(found, key=lambda entry: entry[0] != socket.AF_INET)[4][0])


def own_address() -> str | None:
    """A supervisor's: the one that ssh logged in to, or the one that faces srun."""
    # A Slurm task inherits SSH_CONNECTION from the login node, so Slurm's word comes first.
    if launcher := os.environ.get("SLURM_LAUNCH_NODE_IPADDR"):
        with contextlib.suppress(OSError):
            return facing(launcher)
    words = os.environ.get("SSH_CONNECTION", "").split()
    with contextlib.suppress(IndexError, ValueError):
        return str(ipaddress.ip_address(words[2].removeprefix("::ffff:")))
    return None
