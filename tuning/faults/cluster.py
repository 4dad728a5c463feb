"""Runs three replicas, connected to Postgres and Redis through proxies, and injects faults."""

import asyncio
import contextlib
import functools
import os
import signal
import subprocess
import time
from collections.abc import AsyncIterator
from dataclasses import replace
from pathlib import Path

import clients
import cpu_waits
import failover
import pressure
import restore
import tenant
from history import OVERFULL, REPLICAS, RESTORES, ROUND_TRIPS, Fault, History, Kind, Part
from proxy import SLOW, Proxy
from servers import PATIENCE, Postgres, Redis, Replica, Server, children, free_ports

FLAGS = [
    "--cache-memory=256KiB",  # Holds every link, but unknown aliases soon overflow their share.
    "--dump-interval=3s",  # So that a killed replica has a dump to restore.
    "--not-found-limit=0",  # All visitors come from one address, which must not be throttled.
    "--password-attempts=60000",
]
OWN_FLAGS = {OVERFULL: ["--driver=epoll", "--shared-memory=2KiB"]}


class Cluster:
    def __init__(self, directory: Path, history: History):
        self.directory, self.history = directory, history
        self.ports = free_ports()
        self.postgres = Postgres(directory, (next(self.ports), next(self.ports)), history)
        self.redis = Redis(directory, next(self.ports), history)
        self.replicas: dict[str, Replica] = {}
        self.proxies: dict[str, list[tuple[Part, Proxy]]] = {}
        self.tenant = tenant.Tenant(history)

    @contextlib.asynccontextmanager
    async def running(self, hopd: str) -> AsyncIterator[None]:
        try:
            await self.postgres.start()
            await self.redis.start()
            migrate = [hopd, "migrate", f"--database-url={database_url(self.postgres.port)}"]
            await asyncio.to_thread(subprocess.check_output, migrate)
            await asyncio.to_thread(make_certificate, self.directory / "tls")
            for name in REPLICAS:
                await self.add_replica(name, [hopd, "serve", *FLAGS, *OWN_FLAGS.get(name, [])])
            yield
        finally:
            for server in (*self.replicas.values(), self.redis):
                await server.kill()
            await self.postgres.stop()  # A kill would leave its shared memory behind.

    async def add_replica(self, name: str, command: list[str]) -> None:
        round_trip, note_lag = ROUND_TRIPS[name], functools.partial(self.note_lag, name)
        hosts = [Proxy(port, round_trip, note_lag) for port in self.postgres.ports]
        redis = Proxy(self.redis.port, round_trip)
        self.proxies[name] = [(Part.REDIS, redis), *((Part.POSTGRES, it) for it in hosts)]
        cores = (sorted(os.sched_getaffinity(0)) * 4)[:4]
        command += [
            *pressure.flags(self.directory, name),
            f"--database-url={database_url(*[await it.listen() for it in hosts])}",
            f"--redis-url=redis://127.0.0.1:{await redis.listen()}",
            f"--state-dir={self.directory / name}",
            f"--tls-dir={self.directory / 'tls'}",
            f"--cores={','.join(map(str, cores))}",
        ]
        self.replicas[name] = Replica(name, self.ports, command, self.history)
        await self.replicas[name].start()

    async def inject(self, fault: Fault) -> None:
        """Injects the fault and records its real start and end, by which answers are judged."""
        lasts = fault.end - fault.start
        if fault.kind in RESTORES:
            dump = self.directory / "backup"
            async with self.postgres.lock, self.postgres.schema_lock:
                start, end = await restore.dump_and_restore(
                    self.postgres, fault.kind, dump, lasts, self.history
                )
            return self.history.faults.append(replace(fault, start=start, end=end))
        if fault.kind in (Kind.READ_ONLY, Kind.PROMOTION):
            is_promotion = fault.kind is Kind.PROMOTION
            apply = failover.promote_standby if is_promotion else failover.refuse_writes
            async with self.postgres.lock:
                return self.history.faults.extend(await apply(self.postgres, fault))
        if fault.part is Part.PRESSURE:
            start = time.monotonic()
            if fault.replica and fault.kind is Kind.LARGEST_INPUTS:
                await self.tenant.press(self.replicas[fault.replica], lasts)
                await tenant.tidy_up(self.postgres)
            elif fault.replica:
                replica = self.replicas[fault.replica]
                await pressure.apply(fault.kind, replica, self.directory, lasts)
            else:
                await pressure.hold_transaction(self.postgres, lasts)
        elif fault.kind in (Kind.CUT, Kind.SEVER, Kind.RESET):
            assert fault.replica
            start = time.monotonic()
            with contextlib.ExitStack() as stack:
                for store, proxy in self.proxies[fault.replica]:
                    if fault.part in (store, Part.REPLICA):
                        stack.enter_context(proxy.broken(fault.kind))
                await asyncio.sleep(lasts)
        else:
            stores = {Part.POSTGRES: self.postgres, Part.REDIS: self.redis}
            server = self.replicas[fault.replica] if fault.replica else stores[fault.part]
            async with server.lock:
                start = time.monotonic()
                await interrupt(server, fault.kind, lasts)
        self.history.faults.append(replace(fault, start=start, end=time.monotonic()))

    def note_lag(self, replica: str | None, start: float, end: float) -> None:
        self.history.faults.append(Fault(Part.POSTGRES, Kind.LAG, replica, start, end))

    async def watch_own_stalls(self) -> None:
        """Records this process's stalls as lag, since they also stall the proxies to Postgres."""
        before = time.monotonic()
        while True:
            await asyncio.sleep(0.01)
            now = time.monotonic()
            if now - before > SLOW:
                self.note_lag(None, before, now)
            before = now

    async def watch_cpu_waits(self) -> None:
        def find_tasks() -> dict[str, list[Path]]:
            sessions = children(self.postgres.process.pid) if self.postgres.process else ()
            return {"postgres": [Path(f"/proc/{pid}") for pid in sessions]} | {
                f"{name} {thread}": replica.tasks(thread)
                for name, replica in self.replicas.items()
                for thread in ("backend", "worker", "click-writer")
            }

        tasks = find_tasks()
        async with asyncio.TaskGroup() as group:
            group.create_task(cpu_waits.watch(tasks, self.history, REPLICAS))
            while True:
                await asyncio.sleep(0.5)
                tasks |= find_tasks()

    async def watch_resources(self) -> None:
        replica, process = self.replicas[self.history.spared], None
        while True:
            if replica.process is not process:
                process = replica.process
                self.history.samples.clear()
            with contextlib.suppress(OSError, IndexError):  # The replica is down.
                self.history.samples.append(replica.sample())
            await asyncio.sleep(0.25)

    async def drain(self) -> None:
        """Stops the replicas once their spools are empty. Clicks never stored count as lost."""
        nearest, *others = self.replicas.values()
        for replica in (*others, nearest):
            with contextlib.suppress(*clients.BROKEN):
                async with asyncio.timeout(PATIENCE):
                    while await replica.has_spool() or await self.has_inbox():
                        await asyncio.sleep(0.1)
            await replica.stop_cleanly()

    async def has_inbox(self) -> bool:
        return bool(await clients.sql(self.postgres.port, "SELECT FROM hopd_click_inbox"))


async def interrupt(server: Server, kind: Kind, lasts: float) -> None:
    if kind is Kind.FREEZE:
        server.signal_all(signal.SIGSTOP)
        try:
            await asyncio.sleep(lasts)
        finally:
            server.signal_all(signal.SIGCONT)
        return
    if kind is Kind.STOP:
        assert isinstance(server, Replica)
        at = time.monotonic()
        listened = await pressure.stop_under_load(server.port, server.stop_cleanly)
        server.history.stops.append((at, server.name, listened))
    else:
        await server.kill()
    await asyncio.sleep(lasts)
    await server.start()


def make_certificate(directory: Path) -> None:
    directory.mkdir()
    command = ["openssl", "req", "-x509", "-nodes", "-newkey", "ec", "-subj", "/CN=s.example"]
    command += ["-pkeyopt", "ec_paramgen_curve:P-256", "-addext", "subjectAltName=DNS:s.example"]
    command += ["-out", "s.crt", "-keyout", "s.key"]
    subprocess.run(command, cwd=directory, check=True, capture_output=True)


def database_url(*ports: int) -> str:
    hosts = ",".join(f"127.0.0.1:{port}" for port in ports)
    return f"postgres://postgres@{hosts}/postgres?sslmode=disable"
