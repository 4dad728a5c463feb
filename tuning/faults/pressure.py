"""Stress that visitors, operators and a stalled log reader can put on a healthy replica."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

import clients
from history import HELD, Kind
from servers import Postgres, Replica

TOKEN = "the-campaigns-admin-token"
EXPRESSIONS = 500
QUIET = "source,target\nfrom-a-file,/x\n"
# Each row causes an error, and together the errors fill the log's pipe.
NOISY = QUIET + "".join(f"{n},nowhere\n" for n in range(1000))
HOSTILE = [
    "/" + "a" * 16_000,
    "".join(f"/old-{n}.html" for n in range(EXPRESSIONS)) + "a" * 9000,
]
CALLS = ["/stats", "/links?limit=1000", f"/links/{HELD}", "/domains"]
CROWD = 96
LONGEST_STOP = 5.0


def flags(directory: Path, name: str) -> list[str]:
    rules, links = directory / ".htaccess", directory / f"{name}.csv"
    rules.write_text(
        "".join(f"RedirectMatch (.*)/old-{n}\\.html$ /{n}\n" for n in range(EXPRESSIONS))
    )
    links.write_text(QUIET)
    (directory / "token").write_text(TOKEN)
    return [f"--links={rules}", f"--links={links}", f"--admin-token-file={directory / 'token'}"]


async def apply(kind: Kind, replica: Replica, directory: Path, lasts: float) -> None:
    if kind is Kind.UNREAD_LOG:
        await leave_log_unread(replica, directory / f"{replica.name}.csv", lasts)
    elif kind is Kind.ADMIN_CALLS:
        await repeat(lasts, [f"/api/v1{call}" for call in CALLS * 2], replica.admin_port)
    else:
        await repeat(lasts, HOSTILE, replica.port)


async def leave_log_unread(replica: Replica, links: Path, lasts: float) -> None:
    replica.is_log_read.clear()
    try:
        links.write_text(NOISY)
        await asyncio.sleep(lasts)
        links.write_text(QUIET)
    finally:
        replica.is_log_read.set()


async def hold_transaction(postgres: Postgres, lasts: float) -> None:
    lock = f"""BEGIN; UPDATE links SET title = 'open' WHERE alias = '{HELD}';
        SELECT FROM link_click_budget b JOIN links ON id = link_id
        WHERE alias = '{HELD}' FOR UPDATE OF b"""
    with contextlib.closing(clients.Session(postgres.port)) as session:
        with contextlib.suppress(*clients.BROKEN):
            async with postgres.schema_lock:
                session.port = postgres.port  # A standby may have taken over meanwhile.
                await session.run(lock)
        await asyncio.sleep(lasts)


async def repeat(lasts: float, paths: list[str], port: int) -> None:
    async def ask(path: str) -> None:
        while True:
            with contextlib.suppress(*clients.BROKEN):
                await clients.get(port, path, f"Authorization: Bearer {TOKEN}\r\n")
            await asyncio.sleep(0.1)

    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(lasts):
            await asyncio.gather(*map(ask, paths))


async def stop_under_load(port: int, stop: Callable[[], Awaitable[None]]) -> float:
    """Stops a replica under load, and returns for how many seconds it still took connections."""
    began = last = time.monotonic()

    async def reconnect() -> None:
        nonlocal last
        with contextlib.suppress(*clients.BROKEN):
            async with asyncio.timeout(LONGEST_STOP):
                while True:
                    sent = time.monotonic()
                    await clients.get(port, "/healthz")
                    last = max(last, sent)

    await asyncio.gather(stop(), *(reconnect() for _ in range(CROWD)))
    return last - began
