import asyncio
import os
import pty
import subprocess
import termios
import threading
import time
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress

import pytest
from running import PEERGRAD, until

from peergrad.cli.attach import dashboard, source_of
from peergrad.results.folder import RunFolder
from peergrad.scenario import load_scenario


class Viewer:
    """Somebody in front of the dashboard, by way of Textual's pilot."""

    def __init__(self, pilot):
        self.pilot, self.app, self.run_state = pilot, pilot.app, pilot.app.run_state

    def text(self, panel):
        """As it is drawn, so cut to the panel's size."""
        widget = self.app.panels[panel]
        return "\n".join(widget.render_line(y).text for y in range(widget.size.height))

    def row(self, first):
        """The cells of the table's row that begins so."""
        rows = (line[1:].split() for line in self.text("rows").splitlines()[2:])
        return next((row for row in rows if row[:1] == [first]), [])

    async def press(self, *keys):
        await self.pilot.press(*keys)

    async def until(self, condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline, "\n".join(map(self.text, self.app.panels))
            await asyncio.sleep(0.03)

    async def sees(self, panel, words):
        await self.until(lambda: words in self.text(panel))


@pytest.fixture
def viewing(monkeypatch):
    """`async with viewing(run_folder or feed) as viewer`"""
    monkeypatch.delenv("NO_COLOR", raising=False)

    @asynccontextmanager
    async def view(run, size=(80, 24)):
        with ExitStack() as stack:
            if isinstance(run, os.PathLike):
                folder = RunFolder(run)
                run = source_of(folder, load_scenario(folder.scenario), stack)
            async with dashboard(run).run_test(size=size) as pilot:
                yield Viewer(pilot)

    return view


class Terminal:
    """A command on a pseudo-terminal, and all that it has written there."""

    def __init__(self, process, keyboard):
        self.process, self.keyboard, self.output = process, keyboard, b""

    def read(self):
        with suppress(OSError):  # nobody has the other end open
            while more := os.read(self.keyboard, 2**16):
                self.output += more

    def type(self, keys):
        os.write(self.keyboard, keys.encode())

    def shows(self, words):
        def shown():
            assert self.process.poll() is None or words.encode() in self.output, self.output[-999:]
            return words.encode() in self.output

        until(shown)

    def modes(self):
        return termios.tcgetattr(self.keyboard)


@pytest.fixture
def terminal():
    """`with terminal("run", ...) as screen`"""

    @contextmanager
    def start(*arguments, **options):
        keyboard, device = pty.openpty()
        termios.tcsetwinsize(device, (24, 80))
        modes = termios.tcgetattr(device)
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), device)
        environment = os.environ | {"TERM": "xterm-256color"}
        command = [*PEERGRAD, *map(str, arguments)]
        process = subprocess.Popen(command, env=environment, **streams, **options)
        screen = Terminal(process, keyboard)
        screen.modes_before = modes
        reader = threading.Thread(target=screen.read)
        reader.start()
        try:
            yield screen
        finally:
            process.kill()
            process.wait()
            os.close(device)
            reader.join()
            os.close(keyboard)

    return start
