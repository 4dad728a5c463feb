"""Lets the daemon's tests send their requests through aioquic. Ends when its input does.

It prints the port that it listens on. Each TCP connection becomes a QUIC connection to the port on
its first line. Each further line is a request, and gets a line with the response, in order. Both are
JSON lists of the fields and the body, with bytes as Latin-1.
"""

import asyncio
import json
import sys

from quic import Http3


async def ask(client: Http3, line: bytes) -> bytes:
    texts, text = json.loads(line)
    sent = [(name.encode("latin-1"), value.encode("latin-1")) for name, value in texts]
    try:
        fields, body = await client.request(sent, text.encode("latin-1"))
    except ConnectionError as error:
        return f"{error}\n".encode()
    texts = [[part.decode("latin-1") for part in field] for field in fields]
    return json.dumps([texts, body.decode("latin-1")]).encode() + b"\n"


async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    client = await Http3.open(int(await reader.readline()))
    responses: asyncio.Queue[asyncio.Task[bytes]] = asyncio.Queue()

    async def respond() -> None:
        while True:
            writer.write(await (await responses.get()))

    responder = asyncio.create_task(respond())
    try:
        async for line in reader:
            responses.put_nowait(asyncio.create_task(ask(client, line)))
    except ConnectionError:
        pass
    finally:
        responder.cancel()
        client.leave()
        writer.close()


async def main() -> None:
    async with await asyncio.start_server(
        serve, "127.0.0.1", 0, limit=1 << 24, backlog=4096
    ) as it:
        print(it.sockets[0].getsockname()[1], flush=True)
        await asyncio.to_thread(sys.stdin.read)


asyncio.run(main())
