"""The network between one replica and one store.

As a program, it takes a port and a round trip in seconds, prints its own port, and loses nothing.
"""

import asyncio
import contextlib
import random
import socket
import struct
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from history import Kind

# A reply that takes longer than this counts as lag. hopd allows a lookup 250 ms, and a lookup may
# take more than one round trip.
SLOW = 0.1
# These mark a connection that stores clicks, and one that makes the API's edits. No visitor waits
# for either, so their delays are not lag.
BACKGROUND = (b"COPY click_events", b"hopd_click_inbox", b"hopd.author")
# Each way takes up to this share of a round trip longer than half of one.
JITTER = 0.05
# The share of writes that lose a packet, which TCP sends again a round trip later.
LOSS = 0.01


@dataclass(eq=False)
class Wire:
    client: asyncio.StreamWriter
    opened: float
    asked: float | None = None
    is_background: bool = False


class Proxy:
    """A TCP proxy. While it is cut, it holds bytes back and delivers them later, as TCP does."""

    def __init__(
        self,
        upstream: int,
        round_trip: float = 0,
        on_lag: Callable[[float, float], None] | None = None,
    ):
        self.upstream, self.round_trip, self.loss = upstream, round_trip, LOSS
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
            await asyncio.sleep(self.round_trip)  # TCP's own handshake.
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
        in_flight: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue()

        async def send() -> None:
            while True:
                try:
                    data = await source.read(65536)
                except OSError:
                    data = b""
                if sink is wire.client:
                    self.note_reply(wire)
                share = 0.5 + random.uniform(0, JITTER) + (random.random() < self.loss)
                in_flight.put_nowait((time.monotonic() + share * self.round_trip, data))
                if not data:
                    return

        sending = asyncio.create_task(send())
        try:
            while True:
                due, data = await in_flight.get()
                if (rest := due - time.monotonic()) > 0:
                    await asyncio.sleep(rest)
                await self.passable(wire)
                if not data or sink.is_closing():
                    return
                if sink is not wire.client:
                    wire.asked = wire.asked or time.monotonic()
                    wire.is_background |= any(it in data for it in BACKGROUND)
                sink.write(data)
        finally:
            sending.cancel()
            sink.close()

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


async def main() -> None:
    proxy = Proxy(int(sys.argv[1]), float(sys.argv[2]))
    proxy.loss = 0
    print(await proxy.listen(), flush=True)
    await proxy.server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
