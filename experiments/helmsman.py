"""Carrying an owner's orders from the control socket to the launcher of a live run."""

import time
from concurrent.futures import Future
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial

from peergrad.deploy.launcher import Launch
from peergrad.experiments.control_socket import serving
from peergrad.experiments.runner import Run
from peergrad.experiments.saved_faults import save_faults
from peergrad.experiments.steering import NOTHING_TO_HEAL, Steering
from peergrad.learning.errors import InputError, PeergradError
from peergrad.protocol.control import Heal, Hold, Inject, Look, Order, Pace, Situation
from peergrad.protocol.messages import Contact

LAUNCHER_PATIENCE_S = 3.0


def steerable(run: Run) -> AbstractContextManager[Contact]:
    """Serve the run's control socket."""
    helmsman = _Helmsman(run)
    return serving(run.folder, helmsman.obey, helmsman.tick)


class _Helmsman:
    """`obey` and `tick` run in the socket's thread. Only the launcher's changes the steering."""

    def __init__(self, run: Run) -> None:
        scenario = run.experiment.scenario
        self._requests, self._trials = run.helm.requests, scenario.trials
        save = partial(save_faults, run.folder)
        self._steering = Steering(
            run.first_trial.network, scenario.faults, scenario.pace, scenario.rounds, save
        )

    def tick(self) -> None:
        if self._requests.empty():
            self._requests.put(self._follow)

    def obey(self, order: Order) -> Situation:
        if isinstance(order, Look):
            return self._steering.situation()
        if self._trials > 1 and isinstance(order, Inject | Heal):
            raise InputError(
                f"A change by hand would reach only one of this run's {self._trials} trials.\n"
                "Put the fault in the scenario, or set trials = 1."
            )
        outcome = Future[Situation]()

        def carry_out(launch: Launch) -> None:
            if outcome.set_running_or_notify_cancel():
                try:
                    outcome.set_result(self._carry_out(order, launch))
                except PeergradError as error:
                    outcome.set_exception(error)

        self._requests.put(carry_out)
        try:
            return outcome.result(LAUNCHER_PATIENCE_S)
        except TimeoutError:
            if outcome.cancel():
                raise InputError("The nodes have stopped, and are being scored.") from None
            return outcome.result(LAUNCHER_PATIENCE_S)

    def _follow(self, launch: Launch) -> None:
        director, now = launch.director, time.monotonic()
        moving = "learning" in director.standings
        self._steering.observe(director.round, director.seconds(now), now, moving)
        wanted, present = self._steering.steer, launch.steering
        if (wanted.pace, wanted.held) != (present.pace, present.held):  # also in each new trial
            launch.steer(replace(present, pace=wanted.pace, held=wanted.held))

    def _carry_out(self, order: Order, launch: Launch) -> Situation:
        self._follow(launch)
        situation = self._steering.obey(order, time.monotonic())
        if isinstance(order, Pace | Hold):
            self._follow(launch)
            launch.log("steered", None, pace=situation.pace, held=situation.held)
            return situation
        launch.steer(self._steering.steer)
        if isinstance(order, Heal) and (revived := _revive(order, launch)):
            healed = "" if situation.done == NOTHING_TO_HEAL else f"{situation.done}; "
            return replace(situation, done=f"{healed}restarting {revived}")
        return situation


def _revive(order: Heal, launch: Launch) -> str:
    """Restart nodes that no fault killed, and give their names."""
    network, director = launch.trial.network, launch.director
    chosen = range(network.nodes) if order == Heal() else map(network.number, order.nodes)
    dead = [node for node in chosen if director.standings[node] == "dead"]
    for node in dead:
        director.revive(node)
    return ", ".join(str(network.names[node]) for node in dead)
