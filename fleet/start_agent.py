"""`peergrad agent`: from its flags to a node of the fleet."""

import asyncio
import contextlib
import logging
from pathlib import Path

from peergrad.base.errors import InputError
from peergrad.base.process import beside
from peergrad.data.own_data import RowSource
from peergrad.deploy.access import Access, Options
from peergrad.fleet.agent import FleetNode, Show
from peergrad.fleet.member import Member
from peergrad.fleet.saving import AgentState
from peergrad.fleet.serving.health import Health
from peergrad.protocol.membership import KEEP_STATE
from peergrad.results.folder import RunFolder

log = logging.getLogger("peergrad.agent")


async def start_agent(
    options: Options,
    name: str | None,
    data: RowSource | None,
    out: Path | None,
    show: Show | None = None,
) -> None:
    """`show` is told how the agent stands, ten times a second."""
    if out and out.is_file():
        raise InputError(f"{out} is a file. Give --out a folder.")
    access = Access(options)
    member = Member(options, access, _own_name(name, access))
    with member.sockets, contextlib.closing(member.state):
        saved = member.state.load("agent", AgentState) or AgentState()
        if saved.finished and data and data.is_stream:
            raise InputError(
                "This run has finished, so nothing would be learned from the stream.\n"
                f"For a new run, {KEEP_STATE}, which algorithm.initial can name. "
                "With data.endless = true, a run outlasts streams that close."
            )
        if saved.finished:
            log.info("this run has finished already. For a new one, %s", KEEP_STATE)
            return
        if out and not member.restarted and RunFolder(out).model.exists():
            raise InputError(
                f"{out} holds a model, which is never overwritten. Choose another --out."
            )
        out = out or (options.state and options.state / "model")
        if show:
            show(Health(f"the coordinator at {access.coordinator}"))
        await member.enquire()
        with contextlib.nullcontext() if data and data.is_stream else member.reading():
            agent = FleetNode(member, saved, data, RunFolder(out) if out else None, show)
        running = asyncio.create_task(beside(agent.run(), member.client.attend(agent)))
        try:
            await asyncio.shield(running)
        except asyncio.CancelledError:  # a second signal cuts this short
            await agent.learn_what_was_read(running.done)
            raise
        finally:
            running.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await running


def _own_name(name: str | None, access: Access) -> str:
    own = access.keyring.own_nodes() if access.keyring else []
    if name is None and len(own) != 1:
        raise InputError("Say which node this is with --node, or keep only its key in the folder.")
    return own[0] if name is None else name
