"""A visitor's connection, in each version of HTTP."""

import asyncio
import ssl
from dataclasses import dataclass
from typing import Protocol

import clients
import h2.connection
import h2.events
import h2.exceptions
import quic


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    headers: dict[str, str]
    body: str = ""

    def fields(self) -> quic.Fields:
        pseudo = {":method": self.method, ":scheme": "https", ":authority": "s.example"}
        fields = pseudo | {":path": self.path} | self.headers
        return [(name.encode(), value.encode()) for name, value in fields.items()]


# The status and the headers.
Response = tuple[int, dict[str, str]]


def response(fields: quic.Fields) -> Response:
    headers = {name.decode(): value.decode() for name, value in fields}
    return int(headers[":status"]), headers


class Connection(Protocol):
    async def exchange(self, request: Request) -> Response: ...

    def close(self) -> None: ...


@dataclass
class Http1:
    stream: clients.Stream

    async def exchange(self, request: Request) -> Response:
        lines = [f"{request.method} {request.path} HTTP/1.1", "Host: s.example"]
        lines += [f"{name}: {value}" for name, value in request.headers.items()]
        text = "\r\n".join([*lines, "", request.body])
        return (await clients.exchange(self.stream, text))[:2]

    def close(self) -> None:
        self.stream[1].close()


class Http2:
    def __init__(self, stream: clients.Stream):
        self.reader, self.writer = stream
        self.state = h2.connection.H2Connection()
        self.state.initiate_connection()
        self.state.increment_flow_control_window(1 << 30)

    async def exchange(self, request: Request) -> Response:
        try:
            return response(await self.ask(request))
        except h2.exceptions.ProtocolError as error:  # The library allows nothing after a GOAWAY.
            raise ConnectionError(error) from error

    async def ask(self, request: Request) -> quic.Fields:
        stream, fields = self.state.get_next_available_stream_id(), quic.Fields()
        self.state.send_headers(stream, request.fields(), end_stream=not request.body)
        if request.body:
            self.state.send_data(stream, request.body.encode(), end_stream=True)
        while True:
            self.writer.write(self.state.data_to_send())
            if not (received := await self.reader.read(1 << 16)):
                raise EOFError
            for event in self.state.receive_data(received):
                if isinstance(event, h2.events.ResponseReceived):
                    fields = list(event.headers)
                elif isinstance(event, h2.events.StreamEnded):
                    return fields
                elif isinstance(event, h2.events.StreamReset):
                    raise ConnectionError(event)

    def close(self) -> None:
        self.writer.close()


@dataclass
class Http3:
    client: quic.Http3

    async def exchange(self, request: Request) -> Response:
        return response((await self.client.request(request.fields(), request.body.encode()))[0])

    def close(self) -> None:
        self.client.leave()


async def connect(version: int, port: int, secure_port: int) -> Connection:
    if version == 1:
        return Http1(await clients.connect(port))
    if version == 3:
        return Http3(await quic.Http3.open(secure_port))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    tls.set_alpn_protocols(["h2"])
    return Http2(await asyncio.open_connection("127.0.0.1", secure_port, ssl=tls))
