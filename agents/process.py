"""An agent as a process under a supervisor."""

import asyncio
import logging
import os
import signal
from dataclasses import dataclass, field

import zmq

from peergrad.agents.registration import register
from peergrad.agents.runtime import Runtime, frame_limit
from peergrad.agents.seat import Seat
from peergrad.agents.spec import AgentSpec, DealtSupply
from peergrad.learning.sources import Feed
from peergrad.protocol.messages import (
    Contact,
    Listening,
    Neighbourhood,
    Notice,
    Progress,
    Register,
    Snapshot,
    Steer,
    Stop,
)
from peergrad.protocol.parent import Parent
from peergrad.protocol.sockets import Berth, Sockets

log = logging.getLogger("peergrad.agent")


@dataclass(frozen=True)
class AgentJob:
    spec: AgentSpec
    feed: Feed  # with a table, its own shard and no more
    nodes: int
    berth: Berth
    #: Whom to ask for the neighbourhood; or, for a restart, the answer as it stands now.
    directory: Contact | Neighbourhood
    #: Known before it binds, since ZeroMQ never retries a connection that was refused.
    neighbour_keys: list[str] = field(default_factory=list)
    seat: Seat = field(default_factory=Seat)


async def serve(job: AgentJob, parent: Parent) -> None:
    spec = job.spec
    job.seat.take()

    def hear(message: Progress | Notice | Snapshot) -> None:
        if isinstance(message, Notice):
            about = "" if message.neighbour is None else f" {message.neighbour}"
            log.info("round %d: %s%s", message.round, message.event, about)
        parent.say(message)

    async def obey() -> None:
        while isinstance(order := await parent.hear(Steer, Stop), Steer):
            runtime.steer(order)
        runtime.stop()

    with Sockets(job.berth.keys) as sockets:
        allowed = set(job.neighbour_keys)
        inbox, address = sockets.listen(zmq.PULL, job.berth, frame_limit(spec, job.nodes), allowed)
        log.info("node %d, incarnation %d, listens on %s", spec.node, spec.incarnation, address)
        parent.say(Listening(address))
        hood = job.directory
        if isinstance(hood, Contact):
            hood = await register(sockets, hood, Register(spec.run, spec.node, address))

        supply = DealtSupply(job.feed, spec.recipe)
        runtime = Runtime(spec, hood, supply, sockets, inbox, address, hear, owns_loop=True)
        orders = asyncio.create_task(obey())
        orders.add_done_callback(lambda _: runtime.stop())
        await runtime.run()
        log.info("round %d: %s", runtime.agent.round, runtime.agent.state)
        await parent.flush()
        if runtime.agent.state == "crashed":
            os.kill(os.getpid(), signal.SIGKILL)
