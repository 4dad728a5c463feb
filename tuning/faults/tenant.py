"""A tenant who sends the largest inputs that docs/limits.md allows, on a domain of its own."""

import asyncio
import contextlib
import itertools
import json
import time

import clients
from history import Answer, Call, History
from load import BROWSER
from pressure import TOKEN
from servers import Postgres, Replica

HOST = "tenant.example"
KIB = 1024
BULK_BYTES = 32 * KIB * KIB
BULK_LINKS = 10_000
CALLS_AT_ONCE = 8
# The dearest hash that a link may have. A wrong password costs as much as the right one.
HASH = "$argon2id$v=19$m=262144,t=16,p=1$c29tZXNhbHQ$nf65EOgLrQMR/uIPnA4rEsF5h7TKyQwu9U1bMCHGi/4"
GUESSERS = 20
# Above the number of any other visitor's request.
FIRST_REQUEST = 10**9
GIVE_UP = 180

Link = dict[str, object]


def compact(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def url(size: int) -> str:
    return "https://target.example/".ljust(size, "x")


def tags(first: str) -> list[str]:
    return [first, *(f"{n}-".ljust(256, "t") for n in range(99))]


def largest_link(tag: str) -> Link:
    """Every field is at its limit, or as near as a hundred items of one size come."""
    return {
        "target": url(32 * KIB),
        "expired_target": url(32 * KIB),
        "fallback": url(32 * KIB),
        "title": "t" * 8 * KIB,
        "tags": tags(tag),
        "rules": [{"when": {"referrer": [f"{n}.test"]}, "target": url(2540)} for n in range(100)],
        "split": {"kind": "weighted", "arms": [{"target": url(2570)}] * 100},
        "headers": {f"x-{n}": "h" * 145 for n in range(50)},
    }


class Tenant:
    def __init__(self, history: History):
        self.history, self.secret = history, TOKEN
        self.numbers = itertools.count(FIRST_REQUEST)
        # These take long enough to build that doing it under load would count as lag.
        one = compact(largest_link("large"))
        self.large = b'{"links":[%b]}' % b",".join([one] * (BULK_BYTES // (len(one) + 8)))
        self.many = compact({"links": [{"target": url(30), "tags": ["many"]}] * BULK_LINKS})

    async def move_in(self, replica: Replica) -> None:
        """Makes the domain, the tenant's key, and the links that stay."""

        async def post(path: str, body: object = None) -> bytes:
            status, reply = await self.call(replica, f"POST {path}", compact(body) if body else b"")
            if status not in (200, 201):
                raise RuntimeError(f"POST {path} gave {status}: {reply[:300]!r}")
            return reply

        await post("/domains", {"domain": HOST})
        await post(f"/domains/{HOST}/verify?force=true")
        key = await post("/keys", {"name": "tenant", "role": "editor", "domains": [HOST]})
        self.secret = json.loads(key)["secret"]
        await post("/links", largest_link("kept") | {"source": "largest"})
        await post("/links", {"source": "tagged", "target": url(30), "tags": tags("kept")})
        await post("/links", {"source": "costly", "target": url(30), "password_hash": HASH})
        self.history.calls.clear()

    async def press(self, replica: Replica, lasts: float) -> None:
        """One bulk call is seen through. Visits and the other calls end after `lasts` seconds."""
        start, add = time.monotonic(), f"POST /bulk/links?host={HOST}"
        async with asyncio.TaskGroup() as group:
            group.create_task(self.call(replica, add, self.large))
            for alias in ("tagged", "tagged", "largest", *["costly"] * GUESSERS):
                group.create_task(self.visit(replica, alias, start + lasts))
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(lasts):
                    others = (self.call(replica, add, self.large) for _ in range(CALLS_AT_ONCE - 1))
                    await asyncio.gather(*others)
        await self.call(replica, "GET /links?limit=1000")
        await self.call(replica, "GET /stats?tag=kept&by=referrer&limit=100000")
        retitle = compact({"title": "r" * 8 * KIB})
        await self.call(replica, "PATCH /bulk/links?tag=large", retitle)
        await self.call(replica, add, self.many)
        for tag in ("large", "many"):
            await self.call(replica, f"DELETE /bulk/links?tag={tag}")

    async def call(
        self, replica: Replica, line: str, body: bytes = b""
    ) -> tuple[int | None, bytes]:
        method, path = line.split()
        head = f"{method} /api/v1{path} HTTP/1.1\r\nHost: s.example\r\n"
        head += f"Authorization: Bearer {self.secret}\r\nContent-Type: application/json\r\n"
        start = time.monotonic()
        status: int | None
        try:
            async with asyncio.timeout(GIVE_UP):
                status, _, reply = await clients.send(replica.admin_port, head, body)
        except clients.BROKEN as error:
            status, reply = None, repr(error).encode()
        detail = f"{line}: {reply[:200].decode(errors='replace')}"
        self.history.calls.append(Call(replica.name, start, time.monotonic(), status, detail))
        return status, reply

    async def visit(self, replica: Replica, alias: str, until: float) -> None:
        method, body = ("POST", b"password=wrong") if alias == "costly" else ("GET", b"")
        while (sent := time.monotonic()) < until:
            number, status = next(self.numbers), None
            head = f"{method} /{alias} HTTP/1.1\r\nHost: {HOST}\r\nUser-Agent: {BROWSER}\r\n"
            head += f"Referer: https://{number}.example/\r\n"
            head += "Content-Type: application/x-www-form-urlencoded\r\n"
            with contextlib.suppress(*clients.BROKEN):
                async with asyncio.timeout(until - sent):
                    status, _, _ = await clients.send(replica.port, head, body)
            times = sent, sent, time.monotonic()
            answer = Answer(number, replica.name, alias, None, *times, status, "")
            self.history.tenant_answers.append(answer)
            await asyncio.sleep(0.01 if alias == "tagged" else 0.25)


async def tidy_up(postgres: Postgres) -> None:
    """Deletes the links that a fault kept the tenant from deleting, and their history.

    A replica holds every link in memory, so those would look like a leak. `--history-retention`
    would prune the history in time, and without it dumps stay quick in a long run.
    """
    with contextlib.suppress(*clients.BROKEN):
        async with postgres.lock, postgres.schema_lock:
            await clients.sql(postgres.port, "DELETE FROM links WHERE tags && '{large,many}'")
            await clients.sql(postgres.port, f"DELETE FROM link_history WHERE host = '{HOST}'")
