"""What an agent with rows of its own learns with, from the agreed encoding and the roster."""

import asyncio
import logging
from dataclasses import replace

import numpy as np

from peergrad.agents.runtime import frame_limit
from peergrad.agents.sample_sources import ScoredSource
from peergrad.agents.spec import AgentSpec, ReportSchedule
from peergrad.base.arrays import Array
from peergrad.base.errors import InputError
from peergrad.data.encoding import Encoding
from peergrad.data.encoding.drift import Drift
from peergrad.data.encoding.extending import Carry, extended
from peergrad.data.encoding.fitting import clipper_for, constant_guess
from peergrad.data.encoding.statistics import Statistics
from peergrad.data.private import OwnFile, OwnStream
from peergrad.fleet.member import Member, private_config
from peergrad.fleet.saving import AgentState
from peergrad.learning.config import LearningConfig
from peergrad.protocol.membership import MAX_MESSAGE_BYTES
from peergrad.scenario.initial import load_initial
from peergrad.scenario.tuning import tuned

log = logging.getLogger("peergrad.agent")
_WEIGHTS = ("node.w", "node._average")  # of a snapshot. The rest starts afresh from these


class OwnLearning:
    def __init__(
        self,
        member: Member,
        saved: AgentState,
        own: OwnFile | OwnStream,
        agreed: Encoding,
        pooled: Statistics,
    ) -> None:
        self._member, self._saved, self._own = member, saved, own
        self._agreed, self._pooled = agreed, pooled
        self._guess = constant_guess(agreed, pooled)
        self.encoding = extended(member.scenario.data, agreed, self._extensions[: saved.extensions])
        self.carried: Array | None = None  # its estimate, if `prepare` has just carried it over

    @property
    def _extensions(self) -> list[str]:
        return roster.extensions if (roster := self._member.rosters.latest) else []

    def is_outdated(self) -> bool:
        return len(self._extensions) > self.encoding.extensions

    def config(self, encoding: Encoding | None = None) -> LearningConfig:
        member, roster = self._member, self._member.rosters.latest
        scenario = tuned(member.scenario, roster.settings if roster else {})
        symmetric = member.run_config.symmetric
        return private_config(scenario, encoding or self.encoding, symmetric, self._guess)

    async def prepare(self) -> tuple[AgentSpec, ScoredSource, Encoding]:
        """To start with, and again whenever it `is_outdated`."""
        scenario, run_config = self._member.scenario, self._member.run_config
        self.carried = None
        if self.is_outdated():
            self._extend()
        encoding, config, counts = self.encoding, self.config(), self._saved.sample_counts
        spec = AgentSpec(
            "",
            run_config.node,
            config,
            self._initial(),
            ReportSchedule(config.rounds),
            scenario.seed,
            laplacian_radius=run_config.laplacian_radius,
            checkpoint_rounds=scenario.checkpoint or 0,
            accounted=False,
            extensions=encoding.extensions,
        )
        if frame_limit(spec, len(run_config.names)) > MAX_MESSAGE_BYTES:
            raise InputError(
                f"A model of {config.model.size:,} weights is over the limit for private data, of "
                f"{MAX_MESSAGE_BYTES >> 20} MiB a message. Leave columns out with data.drop."
            )
        self.drift = Drift(encoding, self._pooled, counts)
        work = (encoding, config, counts, clipper_for(encoding, self._pooled), self.drift)
        arrivals = await asyncio.to_thread(self._own.arrivals, *work)
        guess, endless = self._guess if self._pooled.rows else None, bool(scenario.data.endless)
        return spec, ScoredSource(arrivals, config, counts, guess, endless), encoding

    def _initial(self) -> Array:
        """A file in algorithm.initial suits the encoding that the fleet began with."""
        scenario, run_config = self._member.scenario, self._member.run_config
        nodes, model = len(run_config.names), self.config(self._agreed).model
        if self.encoding.extensions and self._saved.snapshot:
            return np.array(self._saved.snapshot.state["node.w"])
        initial = load_initial(scenario.algorithm.initial, nodes, model)
        w: Array = initial.estimates(scenario.seed, 0)[run_config.node % nodes]
        if self.encoding.extensions:
            return Carry.between(self._agreed, self.encoding).estimate(model, w)
        return w

    def _extend(self) -> None:
        before, model, saved = self.encoding, self.config().model, self._saved
        self.encoding = extended(self._member.scenario.data, before, self._extensions, log.info)
        log.info("the encoding now has %s features", f"{self.encoding.features:,}")
        saved.extensions, saved.sample_counts.drift = self.encoding.extensions, {}
        if snapshot := saved.snapshot:
            carry, old = Carry.between(before, self.encoding), snapshot.state
            state = {name: carry.estimate(model, old[name]) for name in _WEIGHTS if name in old}
            saved.snapshot = replace(snapshot, state=state)
            self.carried = state.get("node._average", state["node.w"])
