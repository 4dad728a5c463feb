"""The processes under test, and how each is started, signalled and known to be ready."""

import asyncio
import contextlib
import copy
import os
import random
import re
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

import clients
from history import History, Sample

PATIENCE = 60
NOBODY = 65534


def free_ports() -> Iterator[int]:
    """Ports below the ephemeral range, where no client can take one while its server is down."""
    ephemeral = int(Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split()[0])
    for port in random.sample(range(1024, ephemeral), ephemeral - 1024):
        try:
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            continue
        yield port


def children(parent: int) -> Iterator[int]:
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            if int(stat.read_text().rpartition(")")[2].split()[1]) == parent:
                yield int(stat.parent.name)


class Server:
    user: int | None = None
    stop_signal = signal.SIGTERM

    def __init__(self, name: str, port: int, command: list[str], history: History):
        self.name, self.port, self.command, self.history = name, port, command, history
        self.process: asyncio.subprocess.Process | None = None
        # A process can be killed, stopped or frozen by only one fault at a time.
        self.lock = asyncio.Lock()
        self.is_log_read = asyncio.Event()
        self.is_log_read.set()

    async def is_ready(self) -> bool:
        (await clients.connect(self.port))[1].close()
        return True

    async def start(self) -> None:
        self.process = await asyncio.create_subprocess_exec(
            *self.command,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            cwd="/",
            env={"PATH": os.environ["PATH"], "LC_ALL": "C"},
            user=self.user,
            group=self.user,
        )
        assert self.process.stdout
        self.logging = asyncio.create_task(self.keep_log(self.process.stdout))
        async with asyncio.timeout(PATIENCE):
            while self.process.returncode is None:
                with contextlib.suppress(*clients.BROKEN):
                    if await self.is_ready():
                        return
                await asyncio.sleep(0.05)
        await self.logging
        last_words = "\n".join(line for _, line in self.history.log[-10:])
        raise RuntimeError(f"{self.name} did not start:\n{last_words}")

    async def keep_log(self, output: asyncio.StreamReader) -> None:
        async for line in output:
            await self.is_log_read.wait()
            text = line.decode(errors="replace").rstrip()[:300]
            self.history.log.append((time.monotonic(), f"{self.name}: {text}"))

    def signal_all(self, number: signal.Signals) -> None:
        """Signals the server and its children.

        Each of Postgres's children leads its own process group, so they are found by parent id.
        """
        if self.process and self.process.returncode is None:
            parent = self.process.pid
            with contextlib.suppress(ProcessLookupError):
                os.kill(parent, signal.SIGSTOP)  # So it cannot fork while we list its children.
            for pid in (*children(parent), parent):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, number)

    def tasks(self, name: str) -> list[Path]:
        """The folders in /proc of the threads whose names start with this."""
        with contextlib.suppress(OSError):
            tasks = Path(f"/proc/{self.process.pid}/task").iterdir() if self.process else ()
            return [it for it in tasks if (it / "comm").read_text().startswith(name)]
        return []

    async def kill(self) -> None:
        self.signal_all(signal.SIGKILL)
        if self.process:
            await self.process.wait()
            await self.logging  # The pipe closes once the children are gone too.

    async def stop(self) -> int | None:
        if self.process is None:
            return None
        with contextlib.suppress(ProcessLookupError, TimeoutError):
            self.process.send_signal(self.stop_signal)
            await asyncio.wait_for(self.process.wait(), PATIENCE)
        await self.kill()
        return self.process.returncode


class Redis(Server):
    def __init__(self, directory: Path, port: int, history: History):
        # With snapshots, a killed Redis comes back holding outdated links.
        flags = f"--bind 127.0.0.1 --port {port} --save 5 1 --loglevel warning".split()
        super().__init__("redis", port, ["redis-server", *flags, "--dir", str(directory)], history)


class Postgres(Server):
    user = NOBODY if os.geteuid() == 0 else None
    stop_signal = signal.SIGINT

    def __init__(self, directory: Path, ports: tuple[int, int], history: History):
        found = Path("/usr/lib/postgresql").glob("*/bin/initdb")
        initdb = max(found, key=lambda path: float(path.parts[-3]), default=None)
        if initdb is None:
            raise SystemExit("PostgreSQL is missing: apt install postgresql")
        # The primary has one of these ports, and a standby the other.
        self.ports, self.home, self.programs = ports, directory / "postgres", initdb.parent
        self.home.mkdir()
        if self.user:
            directory.chmod(0o711)
            os.chown(self.home, self.user, self.user)
        data = self.home / str(ports[0])
        subprocess.run(
            [initdb, "--no-sync", "--no-locale", "-EUTF8", "-Atrust", "-Upostgres", data],
            check=True,
            stdout=subprocess.DEVNULL,
            cwd="/",
            user=self.user,
            group=self.user,
        )
        super().__init__("postgres", ports[0], self.command_for(ports[0]), history)
        # A restore holds this. The campaign's own statements take it, so that they find the tables.
        self.schema_lock = asyncio.Lock()

    async def is_ready(self) -> bool:
        return bool(await clients.sql(self.port, "SELECT 1"))

    def command_for(self, port: int) -> list[str]:
        flags = ["-D", str(self.home / str(port)), "-h", "127.0.0.1", "-p", str(port), "-k", ""]
        # kill -9 leaves the page cache intact, so commits survive it without fsync.
        return [str(self.programs / "postgres"), *flags, "--fsync=off"]

    async def start_standby(self) -> "Postgres":
        standby = copy.copy(self)
        [standby.port] = set(self.ports) - {self.port}
        standby.command, data = self.command_for(standby.port), self.home / str(standby.port)
        await asyncio.to_thread(shutil.rmtree, data, ignore_errors=True)
        backup = [str(self.programs / "pg_basebackup"), "-RN", "-cfast", f"-D{data}"]
        backup += ["-h127.0.0.1", f"-p{self.port}", "-Upostgres"]
        await asyncio.to_thread(
            subprocess.run, backup, check=True, cwd="/", user=self.user, group=self.user
        )
        await standby.start()
        return standby

    def become(self, standby: "Postgres") -> None:
        self.port, self.command = standby.port, standby.command
        self.process, self.logging = standby.process, standby.logging


class Replica(Server):
    def __init__(self, name: str, ports: Iterator[int], command: list[str], history: History):
        port, self.admin_port, self.secure_port = next(ports), next(ports), next(ports)
        addresses = [f"--listen=127.0.0.1:{port}", f"--admin-listen=127.0.0.1:{self.admin_port}"]
        addresses += [f"--{it}-listen=127.0.0.1:{self.secure_port}" for it in ("tls", "quic")]
        super().__init__(name, port, command + addresses, history)

    async def is_ready(self) -> bool:
        return (await clients.get(self.port, "/readyz"))[0] == 200

    async def stop_cleanly(self) -> None:
        self.history.exits.append((time.monotonic(), self.name, await self.stop() or 0))

    async def has_spool(self) -> bool:
        _, page = await clients.get(self.admin_port, "/metrics")
        return not re.search(rb"^hopd_spool_bytes 0$", page, re.MULTILINE)

    def sample(self) -> Sample:
        assert self.process
        proc = Path(f"/proc/{self.process.pid}")
        # Count only anonymous memory, since the kernel loads and evicts the binary's pages at will.
        resident = int((proc / "status").read_text().partition("RssAnon:")[2].split()[0]) * 1024
        return Sample(time.monotonic(), resident, len(os.listdir(proc / "fd")))
