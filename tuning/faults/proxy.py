"""The network between one replica and one store."""

import asyncio
import contextlib
import socket
import struct
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from history import Kind

# A reply that takes longer than this counts as lag. hopd allows a lookup 250 ms, and a lookup may
# take more than one round trip.
SLOW = 0.1
# These mark a connection that stores clicks, and one that makes the API's edits. No visitor waits
# for either, so their delays are not lag.
BACKGROUND = (b"COPY click_events", b"hopd.author")


@dataclass(eq=False)
class Wire:
    client: asyncio.StreamWriter
    opened: float
    asked: float | None = None
    is_background: bool = False


class Proxy:
    """A TCP proxy. While it is cut, it holds bytes back and delivers them later, as TCP does."""

    def __init__(self, upstream: int, on_lag: Callable[[float, float], None] | None = None):
        self.upstream = upstream
        self.on_lag = on_lag
        self.wires: set[Wire] = set()
        self.faults: list[tuple[Kind, float]] = []
        self.healed = asyncio.Event()

    async def listen(self) -> int:
        self.server = await asyncio.start_server(self.carry, "127.0.0.1", 0)
        return int(self.server.sockets[0].getsockname()[1])

    @contextlib.contextmanager
    def broken(self, kind: Kind) -> Iterator[None]:
        fault = (kind, time.monotonic())
        self.faults.append(fault)
        if kind is Kind.RESET:
            for wire in self.wires:
                reset(wire.client)
        try:
            yield
        finally:
            self.faults.remove(fault)
            self.healed.set()
            self.healed = asyncio.Event()

    async def carry(self, reader: asyncio.StreamReader, client: asyncio.StreamWriter) -> None:
        wire = Wire(client, time.monotonic())
        self.wires.add(wire)
        try:
            if any(kind is Kind.RESET for kind, _ in self.faults):
                return
            await self.passable(wire)
            replies, store = await asyncio.open_connection("127.0.0.1", self.upstream)
            await asyncio.gather(self.pump(wire, reader, store), self.pump(wire, replies, client))
        except (OSError, asyncio.CancelledError):
            pass  # asyncio would log either exception if it escaped the handler.
        finally:
            self.wires.remove(wire)
            reset(client)

    async def pump(
        self, wire: Wire, source: asyncio.StreamReader, sink: asyncio.StreamWriter
    ) -> None:
        with contextlib.closing(sink):
            while True:
                try:
                    data = await source.read(65536)
                except OSError:
                    data = b""
                if sink is wire.client:
                    self.note_reply(wire)
                await self.passable(wire)
                if not data or sink.is_closing():
                    return
                if sink is not wire.client:
                    wire.asked = wire.asked or time.monotonic()
                    wire.is_background |= any(it in data for it in BACKGROUND)
                sink.write(data)

    def note_reply(self, wire: Wire) -> None:
        asked, now, wire.asked = wire.asked, time.monotonic(), None
        if self.on_lag and asked and now - asked > SLOW and not wire.is_background:
            self.on_lag(asked, now)

    async def passable(self, wire: Wire) -> None:
        while any(
            kind is Kind.CUT or (kind is Kind.SEVER and wire.opened < since)
            for kind, since in self.faults
        ):
            await self.healed.wait()


def reset(writer: asyncio.StreamWriter) -> None:
    with contextlib.suppress(OSError):
        no_linger = struct.pack("ii", 1, 0)
        writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, no_linger)
    writer.transport.abort()
