"""Dumps the database and restores it beside the running replicas, as docs/database.md allows."""

import asyncio
import contextlib
import os
import subprocess
import time
from collections import Counter
from pathlib import Path

import clients
from history import REWOUND, Edit, History, Kind, Restore
from load import statement, target
from servers import Postgres

EMPTY = "DROP SCHEMA public CASCADE; CREATE SCHEMA public"
CLICKS = """SELECT string_agg(split_part(referrer_host, '.', 1), ' ')
    FROM click_events WHERE position > {}"""
IN_INBOX = r"""SELECT string_agg(number[1], ' ')
    FROM hopd_click_inbox, regexp_matches(encode(segment, 'escape'), '(\d+)\.example', 'g') number
    WHERE id <> ALL ('{}')"""
CONSUMED = "SELECT link_id, consumed FROM link_click_budget"
IS_DROP_WAITING_FOR_ME = """SELECT FROM pg_locks WHERE NOT granted AND mode = 'AccessExclusiveLock'
    AND pg_blocking_pids(pid) = ARRAY[pg_backend_pid()]"""


async def dump_and_restore(
    postgres: Postgres, kind: Kind, dump: Path, empty_for: float, history: History
) -> tuple[float, float]:
    """Returns when the schema began to be dropped, and when it was whole again.

    The caller keeps the editor from writing, so the dump lacks only the edit that is made here.
    """
    port = postgres.port
    with contextlib.closing(clients.Session(port)) as session:
        await session.run("BEGIN ISOLATION LEVEL REPEATABLE READ")
        [[snapshot]] = await session.run("SELECT pg_export_snapshot()")
        [[position]] = await session.run("SELECT coalesce(max(position), 0) FROM click_events")
        [[inbox]] = await session.run("SELECT ARRAY(SELECT id FROM hopd_click_inbox)")
        aliases = {link: alias for link, alias in await session.run("SELECT id, alias FROM links")}
        dumped = {link: int(count) for link, count in await session.run(CONSUMED)}
        errors = await run(postgres, "pg_dump", "-Fc", f"--snapshot={snapshot}", f"--file={dump}")
    schema = await read_schema(postgres, dump.with_suffix(".sql"))

    start = time.monotonic()
    unsaved = target(REWOUND, len(history.restores) + 1)
    await clients.sql(port, statement({REWOUND: unsaved}))
    history.edits.append(Edit({REWOUND: unsaved}, start, time.monotonic()))

    queries = CLICKS.format(position), IN_INBOX.format(inbox), CONSUMED
    witnesses = [Witness(port, query) for query in queries]
    await asyncio.gather(*(it.take_locks() for it in witnesses))
    start = time.monotonic()
    drop = asyncio.create_task(
        run(postgres, "pg_restore", "--clean", str(dump))
        if kind is Kind.CLEAN_RESTORE
        # If this deadlocks with a replica, the replica's transaction is the one to fail.
        else run(postgres, "psql", "-qc", f"SET deadlock_timeout = '1min'; {EMPTY}")
    )
    [[stored]], [[handed]], counts = await asyncio.gather(*(it.read_last(drop) for it in witnesses))
    errors += await drop
    if kind is Kind.PLAIN_RESTORE:
        await asyncio.sleep(empty_for)
        errors += await run(postgres, "pg_restore", str(dump))
    end = time.monotonic()

    history.edits.append(Edit({REWOUND: target(REWOUND)}, start, end))
    history.edits.append(Edit({}, end, end, is_restore=True))
    restored = await read_schema(postgres, dump.with_suffix(".sql"))
    errors += [f"lost: {line}" for line in schema - restored]
    errors += [f"gained: {line}" for line in restored - schema]
    spent = {aliases[it]: int(count) - dumped.get(it, 0) for it, count in counts if it in aliases}
    unsaved_clicks = frozenset(map(int, f"{stored} {handed}".split()))
    history.restores.append(Restore(end, unsaved_clicks, spent, errors))
    return start, end


class Witness:
    """Reads a table at the last moment before a restore begins to take it apart.

    What it reads and the dump lacks is all that the restore may lose.
    """

    def __init__(self, port: int, query: str):
        self.session, self.query = clients.Session(port), query

    async def take_locks(self) -> None:
        """A reader's locks hold up any change to the table's definition, but no write."""
        await self.session.run(f"BEGIN; {self.query}")

    async def read_last(self, drop: asyncio.Task[list[str]]) -> list[list[str]]:
        with contextlib.closing(self.session):
            while not drop.done() and not await self.session.run(IS_DROP_WAITING_FOR_ME):
                await asyncio.sleep(0.01)
            return await self.session.run(self.query)


async def run(postgres: Postgres, program: str, *arguments: str) -> list[str]:
    """Runs one of PostgreSQL's client programs, and returns its complaints if it fails."""
    process = await asyncio.create_subprocess_exec(
        postgres.programs / program,
        f"--dbname=postgres://postgres@127.0.0.1:{postgres.port}/postgres",
        *arguments,
        stderr=subprocess.PIPE,
        env={"PATH": os.environ["PATH"], "PGOPTIONS": "-c client_min_messages=warning"},
    )
    _, complaints = await process.communicate()
    if process.returncode == 0:
        return []
    return [f"{program} ended with {process.returncode}", *complaints.decode().splitlines()]


async def read_schema(postgres: Postgres, file: Path) -> Counter[str]:
    # Emptying the database makes the schema `public` anew, with another owner and no comment.
    options = "--schema-only", "--no-owner", "--no-comments", "--no-privileges", f"--file={file}"
    errors = await run(postgres, "pg_dump", *options)
    # Besides comments, this leaves out the commands for psql, whose key differs in each dump.
    return Counter(errors or (it for it in file.read_text().splitlines() if it[:1] not in "-\\"))
