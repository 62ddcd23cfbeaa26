"""An agent's one exchange with the coordinator."""

import zmq
import zmq.asyncio

from peergrad.learning.errors import RunError
from peergrad.protocol.messages import Contact, Neighbourhood, Refusal, Register
from peergrad.protocol.packing import pack, unpack
from peergrad.protocol.sockets import Sockets

MAX_ANSWER_BYTES = 16 * 2**20
ASK_AGAIN_MS = 2000  # the coordinator may have restarted, and forgotten the question


async def register(sockets: Sockets, coordinator: Contact, request: Register) -> Neighbourhood:
    """Wait, however long it takes, until the coordinator knows the neighbours' addresses."""
    with zmq.asyncio.Socket.from_socket(
        sockets.connect(zmq.DEALER, coordinator, MAX_ANSWER_BYTES)
    ) as socket:
        await socket.send(pack(request))
        while not await socket.poll(ASK_AGAIN_MS):
            if socket.get(zmq.EVENTS):
                await socket.send(pack(request))
        answer: Neighbourhood | Refusal = unpack(await socket.recv(), Neighbourhood, Refusal)  # type: ignore[assignment]
    if isinstance(answer, Refusal):
        raise RunError(f"The coordinator at {coordinator.address} refused: {answer.reason}")
    return answer
