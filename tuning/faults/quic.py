"""An HTTP/3 client on aioquic. It checks no certificate, and never follows a redirect."""

import asyncio
import ssl
from dataclasses import dataclass, field

from aioquic.asyncio.protocol import QuicConnectionProtocol
from aioquic.h3.connection import H3Connection, H3Stream
from aioquic.h3.events import DataReceived, HeadersReceived
from aioquic.h3.exceptions import InvalidConnectionStateError
from aioquic.quic.configuration import QuicConfiguration
from aioquic.quic.connection import QuicConnection
from aioquic.quic.events import ConnectionTerminated, QuicEvent, StreamReset

Fields = list[tuple[bytes, bytes]]


@dataclass
class Exchange:
    fields: Fields = field(default_factory=list)
    body: bytes = b""
    ended: asyncio.Future[None] = field(default_factory=asyncio.Future)

    def end(self, failure: str | None = None) -> None:
        if self.ended.done():
            return
        if failure:
            self.ended.set_exception(ConnectionError(failure))
        else:
            self.ended.set_result(None)


class HeadAware(H3Connection):
    """aioquic expects a body of the stated length even in the response to a HEAD."""

    def __init__(self, quic: QuicConnection):
        super().__init__(quic)
        self.head_streams: set[int] = set()

    def _check_content_length(self, stream: H3Stream) -> None:
        if stream.stream_id not in self.head_streams:
            super()._check_content_length(stream)


class Http3(QuicConnectionProtocol):
    def __init__(self, quic: QuicConnection):
        super().__init__(quic)
        self.quic, self.http = quic, HeadAware(quic)
        self.exchanges: dict[int, Exchange] = {}
        self.failure: str | None = None

    @classmethod
    async def open(cls, port: int) -> "Http3":
        """Does not wait for the handshake, so the first request follows it at once."""
        settings = QuicConfiguration(alpn_protocols=["h3"], verify_mode=ssl.CERT_NONE)
        _, client = await asyncio.get_running_loop().create_datagram_endpoint(
            lambda: cls(QuicConnection(configuration=settings)), local_addr=("127.0.0.1", 0)
        )
        client.connect(("127.0.0.1", port))
        return client

    async def request(self, fields: Fields, body: bytes) -> tuple[Fields, bytes]:
        if self.failure:
            raise ConnectionError(self.failure)
        stream = self.quic.get_next_available_stream_id()

        if (b":method", b"HEAD") in fields:
            self.http.head_streams.add(stream)
        try:
            self.http.send_headers(stream, fields, end_stream=not body)
        except InvalidConnectionStateError as error:  # The server has sent GOAWAY.
            raise ConnectionError(error) from error
        self.exchanges[stream] = exchange = Exchange()
        if body:
            self.http.send_data(stream, body, end_stream=True)
        self.transmit()
        try:
            await exchange.ended
        finally:
            del self.exchanges[stream]
        return exchange.fields, exchange.body

    def quic_event_received(self, event: QuicEvent) -> None:
        if isinstance(event, ConnectionTerminated):
            self.failure = repr(event)
            for exchange in self.exchanges.values():
                exchange.end(self.failure)
        elif isinstance(event, StreamReset) and event.stream_id in self.exchanges:
            self.exchanges[event.stream_id].end(repr(event))
        for part in self.http.handle_event(event):
            if isinstance(part, HeadersReceived | DataReceived):
                self.receive(part)

    def receive(self, part: HeadersReceived | DataReceived) -> None:
        if exchange := self.exchanges.get(part.stream_id):
            if isinstance(part, HeadersReceived):
                exchange.fields = part.headers
            else:
                exchange.body += part.data
            if part.stream_ended:
                exchange.end()

    def leave(self) -> None:
        self.close()
        if self._transport:
            self._transport.close()
