"""What a fleet's agent tells the monitor, which may start late, move, or never come."""

import asyncio
import math
import os
import time
from dataclasses import replace

import numpy as np

from peergrad.agents.history import Consumption, ProgressTotal
from peergrad.agents.reporting import public_scores
from peergrad.agents.runtime import Event
from peergrad.agents.service import AgentService
from peergrad.agents.spec import SampleSource
from peergrad.base.process import HOST
from peergrad.protocol.coordinator_client import CoordinatorClient
from peergrad.protocol.membership import HEARTBEAT_S, AgentStatus
from peergrad.protocol.messages import Contact, Notice, Progress, State

UNCONFIRMED_S = 2.0  # of repeating the last status, with no coordinator to say that it has come
LAST_STATUS_S = 60.0  # at most
ENCODING_REPEATS = 5  # statuses that carry an encoding, which may be new to the monitor


class MonitorLink:
    def __init__(
        self, service: AgentService, client: CoordinatorClient, history: Consumption
    ) -> None:
        self._service, self._client, self._progress = service, client, ProgressTotal(history)
        self._address, self._statuses = "", 0
        self._told_at, self._promised_s = -math.inf, 0.0

    def begin(self, source: SampleSource, encoding: str | None) -> None:
        """For each new agent of the service. The monitor learns a private `encoding` from it."""
        self._source, self._encoding, self._address = source, encoding, ""

    def follow(self, monitor: Contact | None) -> bool:
        """Whether it has moved."""
        if monitor is None or monitor.address == self._address:
            return False
        self._address, self._statuses = monitor.address, 0
        self._service.report_to(monitor.address)
        return True

    def hear(self, event: Event) -> None:
        if isinstance(event, Progress):
            self._progress.add(event)
        elif isinstance(event, Notice):
            self._service.runtime.tell_monitor(event)

    def tell_if_due(self) -> None:
        agent, now = self._service.agent, time.monotonic()
        gap_s = max(HEARTBEAT_S, min(self._promised_s, agent.pause_s))
        if self._address and now - self._told_at >= gap_s:
            self._told_at, self._promised_s = now, agent.pause_s
            self._service.runtime.tell_monitor(self._status(agent.state))

    async def tell_last(self, state: State) -> None:
        """Until the monitor is known to have it, or there is no monitor."""
        status, began, again_s = self._status(state), time.monotonic(), 0.0
        progress = self._progress.completed(status.progress)
        status = replace(status, progress=progress, last=True, encoding=self._encoding)
        while self._address:
            reply, waited_s = self._client.fresh_reply, time.monotonic() - began
            if waited_s >= again_s:
                self._service.runtime.tell_monitor(status)
                again_s = 2 * again_s + HEARTBEAT_S
            if waited_s > (LAST_STATUS_S if reply else UNCONFIRMED_S):
                return
            await asyncio.sleep(HEARTBEAT_S / 10)
            if reply and not reply.status_wanted:
                return

    def _status(self, state: State) -> AgentStatus:
        agent, reply = self._service.agent, self._client.reply
        when = (agent.spec.node, state, agent.round, agent.seconds(time.monotonic()))
        progress = Progress(
            *when, agent.neighbours.traffic, [], np.zeros(0), np.arange(0), np.zeros(0)
        )
        progress = replace(progress, estimate=None if state == "joining" else agent.estimate)
        who = (agent.spec.run, agent.spec.incarnation, HOST, os.getpid(), self._service.address)
        self._statuses += 1
        wanted = self._statuses <= ENCODING_REPEATS or (reply and reply.encoding_wanted)
        encoding = self._encoding if wanted else None
        return AgentStatus(
            *who, progress, public_scores(self._source), False, encoding, agent.pause_s
        )
