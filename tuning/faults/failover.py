"""The two faults in which Postgres can be read, but accepts no writes."""

import asyncio
import time
from dataclasses import replace

import clients
from history import Fault, Kind
from servers import PATIENCE, Postgres

# A replica looks for a host that accepts writes this often.
NOTICED_WITHIN = 2.0
IS_STREAMING = "SELECT FROM pg_stat_replication WHERE state = 'streaming'"


async def refuse_writes(postgres: Postgres, fault: Fault) -> list[Fault]:
    async def set_read_only(value: str) -> None:
        await clients.sql(postgres.port, f"ALTER SYSTEM SET default_transaction_read_only={value}")
        await clients.sql(postgres.port, "SELECT pg_reload_conf()")

    start = time.monotonic()
    await set_read_only("on")
    await asyncio.sleep(fault.end - fault.start)
    await set_read_only("off")
    return [replace(fault, start=start, end=time.monotonic() + NOTICED_WITHIN)]


async def promote_standby(postgres: Postgres, fault: Fault) -> list[Fault]:
    """A clean stop sends the standby every commit, so nothing may be lost.

    Each of the two moves is an outage, and between them the replicas must read from the standby.
    """
    standby = await postgres.start_standby()
    try:
        async with asyncio.timeout(PATIENCE):
            while not await clients.sql(postgres.port, IS_STREAMING):
                await asyncio.sleep(0.05)
        await postgres.schema_lock.acquire()
        start = time.monotonic()
        await postgres.stop()
    finally:
        postgres.become(standby)
    stopped = time.monotonic()
    await asyncio.sleep(fault.end - fault.start)
    promoting = time.monotonic()
    await clients.sql(postgres.port, "SELECT pg_promote()")
    postgres.schema_lock.release()
    end = time.monotonic() + NOTICED_WITHIN
    return [
        replace(fault, start=start, end=stopped),
        replace(fault, kind=Kind.READ_ONLY, start=start, end=end),
        replace(fault, start=promoting, end=end),
    ]
