"""Three agents inside one asyncio program. Each sees one class only, and learns all three.

On real devices, each program makes one Agent, with tcp:// addresses and keys.
"""

import asyncio
from tempfile import TemporaryDirectory

import numpy as np

from peergrad.api import Agent

CENTRES = {"idle": (-1.5, -1.0), "working": (1.5, -1.0), "worn": (0.0, 1.5)}
rng = np.random.default_rng(1)


async def sensor(state: str, addresses: dict[str, str]) -> None:
    async with Agent(state, addresses, features=2, classes=list(CENTRES)) as agent:
        for _ in range(400):
            await agent.feed(rng.normal(CENTRES[state], 0.5), state)
            await asyncio.sleep(0.005)  # until the next reading
        await agent.drain()
        print(f"the {state} machine's agent predicts", *agent.predict(list(CENTRES.values())))


async def main() -> None:
    with TemporaryDirectory() as folder:
        addresses = {state: f"ipc://{folder}/{state}" for state in CENTRES}
        await asyncio.gather(*(sensor(state, addresses) for state in CENTRES))


asyncio.run(main())
