"""A supervised process's end of the channel to its launcher."""

import asyncio
import socket
from typing import Self, TypeVar

from peergrad.protocol.channel import LENGTH, framed_message
from peergrad.protocol.packing import unpack

T = TypeVar("T")


class Parent:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        writer.transport.set_write_buffer_limits(0)

    @classmethod
    async def on(cls, channel: socket.socket) -> Self:
        return cls(*await asyncio.open_connection(sock=channel))

    def say(self, message: object) -> None:
        """Never blocks: a busy launcher must not slow an agent."""
        self._writer.write(framed_message(message))

    async def flush(self) -> None:
        await self._writer.drain()

    async def hear(self, *expected: type[T]) -> T:
        """Raises EOFError when the supervisor has gone."""
        (length,) = LENGTH.unpack(await self._reader.readexactly(LENGTH.size))
        return unpack(await self._reader.readexactly(length), *expected)
