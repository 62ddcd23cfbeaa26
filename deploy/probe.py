"""A short-lived child on each host, which finds out whether a run can work there.

It holds the ports that the host's processes will use, and connects to those of the other hosts.
No byte crosses these connections.
"""

import asyncio
import errno
import os
import socket
from contextlib import ExitStack

from peergrad.base.errors import RunError
from peergrad.base.records import record
from peergrad.deploy.cost import Machine, this_machine
from peergrad.deploy.lease import Endpoint
from peergrad.protocol.addresses import ANY, ANY6, OPEN, Address, family_of
from peergrad.protocol.messages import Stop
from peergrad.protocol.pipe import Parent

# Fresh attempts overlap, so that neither lost packets nor a slow link look like a firewall.
ATTEMPTS, ATTEMPT_S = 16, 0.125


@record("ProbeJob")
class ProbeJob:
    ip: str
    #: Whether the address may be that of a router in front of the host.
    forwarded: bool
    ports: tuple[int, int] | None  # the first and the last; by default, any
    count: int


@record("Opened")
class Opened:
    ip: str  # as bound
    ports: list[int]
    machine: Machine


@record("Targets")
class Targets:
    endpoints: list[Endpoint]


@record("Reached")
class Reached:
    obstacles: list[str | None]  # for each target


async def serve(job: ProbeJob, parent: Parent) -> None:
    with ExitStack() as held:
        ip = _bindable(job)
        parent.say(Opened(ip, _open_ports(job, ip, held), this_machine()))
        targets = await parent.hear(Targets)
        parent.say(Reached(await asyncio.gather(*map(_obstacle, targets.endpoints))))
        await parent.hear(Stop)


def _bindable(job: ProbeJob) -> str:
    try:
        return Address(job.ip).claimed().host
    except OSError as error:
        if job.forwarded:
            return ANY6 if ":" in job.ip else ANY
        raise RunError(
            f"cannot listen on {job.ip}: {os.strerror(error.errno or 0)}.\n"
            "In a hosts file, give it address=..., at which the other hosts reach it."
        ) from error


def _open_ports(job: ProbeJob, ip: str, held: ExitStack) -> list[int]:
    """With no range given, one port stands for all."""
    first, last = job.ports or (0, 0)
    wanted, ports, cause = job.count if job.ports else 1, list[int](), ""
    for port in range(first, last + 1):
        try:
            server = socket.create_server((ip, port), family=family_of(ip), backlog=4096)
        except OSError as error:
            why = "is in use" if error.errno == errno.EADDRINUSE else "is not allowed"
            cause = cause or f": port {port} {why}"
            continue
        ports.append(held.enter_context(server).getsockname()[1])
        if len(ports) == wanted:
            return ports
    raise RunError(
        f"needs {wanted} free ports from {first} to {last}, and has {len(ports)}{cause}.\n"
        "Widen ports=... in the hosts file, or end the program that holds them."
    )


async def _obstacle(endpoint: Endpoint) -> str | None:
    async def attempt(number: int) -> str:
        await asyncio.sleep(number * ATTEMPT_S)
        return await Address(*endpoint).probe()

    attempts = [asyncio.create_task(attempt(number)) for number in range(ATTEMPTS)]
    try:
        for ended in asyncio.as_completed(attempts):
            if (finding := await ended) == OPEN:
                return None
        return finding
    finally:
        for each in attempts:
            each.cancel()
