"""Minimal HTTP and Postgres clients. Forking psql would make commit times imprecise."""

import asyncio
import contextlib
import struct
from collections.abc import Iterator

# The exceptions raised when a peer dies or times out.
BROKEN = (OSError, EOFError)

Stream = tuple[asyncio.StreamReader, asyncio.StreamWriter]
Response = tuple[int, dict[str, str], bytes]
PIECE = 1 << 18
# The campaign's own statements go on while the database is read-only to the replicas.
STARTUP = b"\0\3\0\0user\0postgres\0default_transaction_read_only\0off\0\0"


async def connect(port: int) -> Stream:
    return await asyncio.open_connection("127.0.0.1", port)


async def exchange(stream: Stream, request: str, body: bytes = b"") -> Response:
    reader, writer = stream
    writer.write(request.encode())
    # In pieces, so that many large bodies are not each copied whole into a buffer.
    for at in range(0, len(body), PIECE):
        writer.write(body[at : at + PIECE])
        await writer.drain()
    first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
    headers = {name.lower(): value for name, value in (line.split(": ", 1) for line in lines)}
    reply = await reader.readexactly(int(headers["content-length"]))
    return int(first.split()[1]), headers, reply


async def send(port: int, head: str, body: bytes) -> Response:
    """Makes one request on a connection of its own. `head` lacks only the body's length."""
    stream = await connect(port)
    with contextlib.closing(stream[1]):
        return await exchange(stream, f"{head}Content-Length: {len(body)}\r\n\r\n", body)


async def get(port: int, path: str, headers: str = "") -> tuple[int, bytes]:
    stream = await connect(port)
    with contextlib.closing(stream[1]):
        request = f"GET {path} HTTP/1.1\r\nHost: s.example\r\n{headers}\r\n"
        status, _, body = await exchange(stream, request)
    return status, body


async def sql(port: int, statement: str) -> list[list[str]]:
    with contextlib.closing(Session(port)) as session:
        return await session.run(statement)


class Session:
    """A connection to a Postgres that asks for no password, reopened after a failure."""

    def __init__(self, port: int):
        self.port = port
        self.stream: Stream | None = None

    async def run(self, statement: str) -> list[list[str]]:
        try:
            if self.stream is None:
                self.stream = await connect(self.port)
                await converse(self.stream, b"", STARTUP)
            return await converse(self.stream, b"Q", statement.encode() + b"\0")
        except BROKEN:
            self.close()
            raise

    def close(self) -> None:
        if self.stream:
            self.stream[1].close()
        self.stream = None


async def converse(stream: Stream, tag: bytes, message: bytes) -> list[list[str]]:
    reader, writer = stream
    writer.write(tag + struct.pack("!i", len(message) + 4) + message)
    rows = []
    while tag != b"Z":
        tag, length = struct.unpack("!ci", await reader.readexactly(5))
        body = await reader.readexactly(length - 4)
        if tag == b"D":
            rows.append(list(columns(body)))
        elif tag == b"E":
            # FATAL means that the server is starting or stopping. Any other error is the
            # statement's own.
            error = ConnectionError if b"VFATAL\0" in body else RuntimeError
            raise error(body.replace(b"\0", b" ").decode())
    return rows


def columns(row: bytes) -> Iterator[str]:
    at = 2
    while at < len(row):
        length = max(0, struct.unpack_from("!i", row, at)[0])
        yield row[at + 4 : at + 4 + length].decode()
        at += 4 + length
