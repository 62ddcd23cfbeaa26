"""`peergrad agent`: from its flags to a spec and a source of samples, for the agent service."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from peergrad.agents.runtime import frame_limit
from peergrad.agents.sample_sources import Backlog, SampleCounts, ScoredSource
from peergrad.agents.saving import AgentState, save_estimate
from peergrad.agents.self_supervision import SelfSupervision
from peergrad.agents.service import AgentService
from peergrad.agents.spec import AgentSpec, SampleSource, ShardSource
from peergrad.base.errors import InputError
from peergrad.base.process import beside
from peergrad.data.agreement import Agreement
from peergrad.data.encoding import Encoding
from peergrad.data.encoding.fitting import fit
from peergrad.data.encoding.statistics import Statistics
from peergrad.data.own_data import OwnRows
from peergrad.deploy.access import Access, Options
from peergrad.experiments.inputs import write_model
from peergrad.fleet.member import Member
from peergrad.fleet.own_learning import OwnLearning
from peergrad.fleet.serving.health import Health, HealthCheck
from peergrad.protocol.membership import MAX_MESSAGE_BYTES, Start, Terms
from peergrad.protocol.roster import MAX_ROSTER_BYTES, Roster
from peergrad.results.folder import RunFolder
from peergrad.results.saved_model import as_they_are
from peergrad.results.trial import Trial
from peergrad.scenario.initial import load_initial
from peergrad.scenario.learning import task_of

log = logging.getLogger("peergrad.agent")
LOOK_S = 1.0
SHOW_S = 0.1  # how old the served model may be
FIRST_WORD_S, LONGEST_SILENCE_S = 2.0, 3600.0  # while it waits to start

Prepared = tuple[AgentSpec, SampleSource, Encoding | None]
Show = Callable[[Health], None]


async def start_agent(
    options: Options,
    name: str | None,
    data: OwnRows | None,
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
                "Start a new one, with a fresh --state. With data.endless = true it outlasts "
                "feeds that close, and algorithm.initial can name this run's model."
            )
        if saved.finished:
            log.info("this run has finished already; a new one needs a fresh --state")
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
            agent = HandStartedAgent(member, saved, data)
        await beside(agent.run(RunFolder(out) if out else None, show), member.client.attend())


def _own_name(name: str | None, access: Access) -> str:
    own = access.keyring.own_nodes() if access.keyring else []
    if name is None and len(own) != 1:
        raise InputError("Say which node this is with --node, or keep only its key in the folder.")
    return own[0] if name is None else name


def _shard_of(trial: Trial, node: int) -> tuple[AgentSpec, SampleSource]:
    """A node that was added later gets no rows: all are shared out, and the baselines use those."""
    if node < trial.network.nodes:
        return trial.agent_spec(node, ""), ShardSource(trial.own_feed(node), trial.config)
    spec = replace(trial.agent_spec(0, ""), node=node, accounted=False)
    return spec, ScoredSource(Backlog(trial.config), trial.config, SampleCounts(), 0.0)


class HandStartedAgent:
    def __init__(self, member: Member, saved: AgentState, data: OwnRows | None) -> None:
        self._member, self._saved = member, saved
        scenario, config, keyring = member.scenario, member.run_config, member.keyring
        log.info("node %s of %d", member.names[config.node], len(member.names))
        if scenario.data.is_private != (data is not None):
            raise InputError(
                "The scenario's data is private: give --data FILE, or --data - for standard input."
                if data is None
                else 'With --data, the scenario needs data.source = "private".'
            )
        self._shard: Prepared | None = None
        self._agreement: Agreement | None = None
        if data is None:  # only this node's share of the scenario's data is kept
            trial = (experiment := member.read_shared_data()).trial(0)
            self._shard = *_shard_of(trial, config.node), experiment.dataset.encoding
            limit = max(frame_limit(self._shard[0], trial.network.nodes), 2 * MAX_ROSTER_BYTES)
        else:
            self._own = data.open(
                scenario.data, scenario.seed, config.node, saved.sample_counts.position
            )
            limit = MAX_MESSAGE_BYTES

        keys = member.keys_of(config.neighbours)
        monitor_key = keyring.public.monitor if keyring else None
        self._service = service = AgentService(
            member.sockets, member.listen_config(), limit, keys, monitor_key, member.names
        )
        member.rosters.followers.append(self._follow)
        self._learning: OwnLearning | None = None
        member.introduce(service.inbox, service.address)
        self._supervision = SelfSupervision(
            service, member.client, config.node, saved, member.rosters
        )
        self._supervision.exchange.terms = member.state.load("terms", Terms)

    def _follow(self, roster: Roster) -> None:
        self._service.names = roster.names
        if self._learning and hasattr(self._service, "agent"):
            self._service.agent.schedule.retune(self._learning.config())

    async def run(self, folder: RunFolder | None, show: Show | None) -> None:
        member, exchange = self._member, self._supervision.exchange
        answering = exchange.answer(self._service.inbox, member.keyring is not None)
        prepared = await beside(self._join(), answering, self._tell_why(show))
        while await self._learn(prepared, folder, show) and self._learning:
            prepared = await self._learning.prepare()

    async def _learn(self, prepared: Prepared, folder: RunFolder | None, show: Show | None) -> bool:
        """Whether it is to start again, because the owner has extended the encoding."""
        (spec, source, encoding), member, own = prepared, self._member, self._learning
        if own:
            spec = replace(spec, config=own.config())
        if roster := member.rosters.latest:
            spec = replace(spec, laplacian_radius=roster.laplacian_radius)
        model, config = spec.config.model, member.run_config
        initial = member.scenario.algorithm.initial
        if spec.extensions and self._saved.snapshot and self._saved.sample_counts.rows:
            initial = "saved"
        if folder:
            if member.restarted and not self._saved.snapshot:
                with contextlib.suppress(InputError):  # it has no saved model that fits
                    weights = load_initial(str(folder.estimates), 1, model).estimates(0, 0)
                    if not np.allclose(weights, spec.initial):
                        spec, initial = replace(spec, initial=weights.ravel()), "saved"
            write_model(folder, model, encoding, [member.names[config.node]])
            if own and own.carried is not None:
                save_estimate(folder.estimates, own.carried)
        agreed = encoding.model_dump_json() if encoding and not self._shard else None
        estimates = folder.estimates if folder else None
        outdated = own.is_outdated if own else lambda: False
        learning = self._supervision.run(spec, source, member.state, estimates, agreed, outdated)
        if show:
            check, encoding = HealthCheck(source, initial), encoding or as_they_are(model)
            return await beside(learning, self._keep_showing(show, check, encoding))
        return await learning

    async def _keep_showing(self, show: Show, check: HealthCheck, encoding: Encoding) -> None:
        while True:
            warnings = self._learning.drift.warnings if self._learning else ()
            show(check.of(self._service.agent, encoding, self._member.names, warnings))
            await asyncio.sleep(SHOW_S)

    @property
    def _waiting_for(self) -> str:
        if self._agreement:
            return self._agreement.waiting_for
        if (reply := self._member.client.fresh_reply) is None:
            return "an answer from the coordinator"
        return f"{', '.join(reply.awaited)} to join" if reply.awaited else "the run to begin"

    async def _tell_why(self, show: Show | None) -> None:
        """Logs what it waits for: soon after that changes, and ever more rarely."""
        began = told_at = time.monotonic()
        told = ""
        while True:
            now, reason = time.monotonic(), self._waiting_for
            if show:
                show(Health(reason))
            gap_s = min(max(FIRST_WORD_S, (now - began) / 10), LONGEST_SILENCE_S)
            if now - told_at >= (gap_s if reason != told else max(5 * gap_s, 60)):
                told_at, told = now, reason
                log.info("waiting for %s", reason)
            await asyncio.sleep(SHOW_S)

    async def _join(self) -> Prepared:
        client, exchange = self._member.client, self._supervision.exchange
        reply = await beside(client.started(), self._look_at_rows())
        exchange.run = reply.run
        return self._shard or await self._agree(reply.start or Start())

    async def _look_at_rows(self) -> None:
        """So that a stream with the wrong columns fails without waiting for the start."""
        while not (self._shard or self._own.final):
            await asyncio.to_thread(self._own.statistics)
            await asyncio.sleep(LOOK_S)

    async def _agree(self, start: Start) -> Prepared:
        member, exchange = self._member, self._supervision.exchange
        scenario, node = member.scenario, member.run_config.node
        fitting = partial(fit, scenario.data, task_of(scenario))
        if scenario.data.is_declared:  # the scenario says all, so no statistics are passed
            exchange.settle(Terms(Statistics().model_dump_json()))
        self._agreement = Agreement(exchange, node, member.names, fitting, self._own)
        member.client.pause_s = lambda: exchange.pause_s
        encoding, pooled = await self._agreement.reach(start)
        member.state.save("terms", exchange.terms)
        exchange.shares.clear()
        self._learning = OwnLearning(member, self._saved, self._own, encoding, pooled)
        return await self._learning.prepare()
