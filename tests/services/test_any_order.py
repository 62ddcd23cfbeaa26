"""A small fleet's processes are stopped, wiped, retired and started again, in random orders.

PEERGRAD_TEST_ORDERS=10-40 tries those seeds.
"""

import os
import random
import shutil
import signal

import pytest
from running import until
from services.processes import ENDLESS, HEADER, sales

from peergrad.api import open_run
from peergrad.base.errors import InputError
from peergrad.fleet.member import MemberState
from peergrad.protocol.packing import unpack
from peergrad.protocol.roster import Roster, SignedRoster

FIRST, LAST = map(int, os.environ.get("PEERGRAD_TEST_ORDERS", "5-6").split("-"))
HUB = "hub"


class Fleet:
    """Only the first processes get the fleet's rows, so a model that was lost stays lost."""

    def __init__(self, services, seed):
        self.services, self.random = services, random.Random(seed)
        self.honest, self.retired, self.changes = ["0", "1", "2"], [], 0
        self.up, self.keys = {}, {}
        services.plan(f"pace = 200\n{ENDLESS}", 3)
        (services.folder / "test.csv").write_text(HEADER + sales(300, 9))
        for name in (HUB, *self.honest):
            self.start(name, sales(1000, len(self.up)))
        self.up[HUB].wait_for("listening")
        self.run = services.roll().founding.run
        for name in self.honest:
            until(lambda name=name: self.has_model(name), 240)

    def start(self, name, rows=""):
        print("start", name)
        if name == HUB:
            self.up[name] = self.services.coordinator("--state", name, "--patience", 0)
        else:
            flags = ("--keys", self.keys.get(name, "keys"), "--state", name, "--wait", 600)
            self.up[name] = self.services.agent(name, "--data", "-", *flags)
            self.up[name].feed(HEADER + rows)

    def run_of(self, name):
        saved = self.services.stored(name, "membership", MemberState)
        return saved and saved.reply.run

    def has_model(self, name):
        folder = self.services.folder
        if self.run_of(name) != self.run or not self.services.saved_round(name):
            return False
        try:
            return open_run(folder / name / "model").score(folder / "test.csv") > 0.85
        except InputError:  # it is not written yet
            return False

    def has_roster(self, name):
        signed = self.services.stored(name, "roster", SignedRoster)
        return (unpack(signed.content, Roster).number if signed else 0) == self.changes

    def witnesses(self):
        return [name for name in self.honest if self.has_roster(name) and self.has_model(name)]

    def change(self):
        """Retire a node, rekey one or add one, while all are up."""
        name = self.random.choice(self.honest)
        verb = self.random.choice(["add", "rekey"] if self.retired else ["retire"])
        print(verb, name)
        self.changes += 1
        if verb == "retire":
            self.services.fleet(verb, name)
            self.honest.remove(name)
            self.retired.append(name)
        else:
            new = name if verb == "rekey" else f"gw{self.changes}"
            links = ("--neighbours", ",".join(self.honest)) * (verb == "add")
            self.keys[new] = f"keys{self.changes}"
            self.services.fleet(verb, new, *links, "--out", self.keys[new])
            if verb == "rekey":
                self.up.pop(name).ends_with(2)
            else:
                self.honest.append(new)
            self.start(new)
        until(lambda: self.witnesses() == self.honest, 240)

    def upset(self):
        """All but perhaps one stop. Of those who know the fleet, one keeps its disk."""
        names = [HUB, *self.honest, *self.retired]
        spared = self.random.choice(self.witnesses())
        self.random.shuffle(names)
        names = names[self.random.random() < 0.25 :]
        for name in names:
            if service := self.up.pop(name, None):
                service.process.send_signal(self.random.choice([signal.SIGTERM, signal.SIGKILL]))
                service.process.wait(240)
            if name != spared and self.random.random() < (0.4 if name in self.honest else 0.8):
                print("wipe", name)
                shutil.rmtree(self.services.folder / name, ignore_errors=True)
        self.random.shuffle(names)
        if self.random.random() < 0.5:  # the worst order
            names.sort(key=lambda name: name == spared)
        for name in names:
            self.start(name, sales(1000, 7, ["Rye", "Usk"]) if name in self.retired else "")
            self.let_it_act(name)
            if HUB in self.up and self.up.keys() & self.witnesses():
                self.check_order()

    def let_it_act(self, name):
        """So that whoever comes first has the time to found a run."""
        service = self.up[name]
        signs = ("listening", "waiting for the coordinator", "retired")
        if not (name in self.keys and HUB in self.up and not self.run_of(name)):
            until(lambda: any(sign in service.said for sign in signs), 240)
        founders = [n for n in "012" if n in self.up and self.up[n].process.poll() is None]
        if HUB in self.up and set(founders) - set(self.keys):
            until(lambda: self.services.roll().begun, 240)

    def check_order(self):
        """The coordinator serves the real run with every change, and each retired node stops."""

        def restored():
            roll = self.services.roll()
            roster = unpack(roll.signed.content, Roster) if roll.signed else roll.founding
            return (roster.run, roster.number) == (self.run, self.changes) and roll

        # Asking changes nothing: only a member can have brought the roster.
        roll = until(restored, 240)
        assert not roll.members.keys() & {*map(int, self.retired)}
        for name in self.up.keys() & self.retired:
            assert f"node {name} was retired" in self.up.pop(name).ends_with(2)

    def heal(self):
        """A node that joined a second founding says so, and is given a new folder."""

        def is_whole(name):
            assert self.up[name].process.poll() is None, self.up[name].said
            if self.run_of(name) not in (None, self.run):
                self.up[name].wait_for("keep this one")
                self.up.pop(name).kill()
                shutil.rmtree(self.services.folder / name)
                self.start(name)
            return self.has_model(name) and self.has_roster(name)

        self.check_order()
        for name in self.honest:
            until(lambda name=name: is_whole(name), 240)


@pytest.mark.parametrize("seed", range(FIRST, LAST + 1))
def test_no_retired_key_is_obeyed_and_no_model_is_lost(services, seed):
    fleet = Fleet(services, seed)
    for _ in range(2):
        fleet.change()
        fleet.upset()
        fleet.heal()
