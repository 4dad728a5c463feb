"""What the benchmarks share: starting a daemon, asking it things, and reading its memory."""

import argparse
import contextlib
import json
import os
import re
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

TARGET = "https://www.example.com/articles/2026/some-campaign-landing-page/"
KEYS = {"p256": ["ec", "-pkeyopt", "ec_paramgen_curve:P-256"], "rsa2048": ["rsa:2048"]}


@dataclass
class Daemon:
    process: subprocess.Popen[bytes]
    port: int
    admin_port: int
    seconds_to_start: float

    def resident_bytes(self) -> int:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split("VmRSS:")[1].split()[0]) * 1024

    def connect(self) -> socket.socket:
        return socket.create_connection(("127.0.0.1", self.port))

    def metric(self, prefix: str) -> float:
        return metric(self.admin_port, prefix)

    def wait_until_loaded(self) -> None:
        wait_for(lambda: self.metric("shared_position"), "the shared tier", patience=600)


def wait_for(happened: Callable[[], object], what: str, patience: float = 120) -> None:
    deadline = time.monotonic() + patience
    while not happened():
        if time.monotonic() > deadline:
            raise SystemExit(f"gave up waiting for {what}")
        time.sleep(0.02)


def metric(admin_port: int, prefix: str) -> float:
    with socket.create_connection(("127.0.0.1", admin_port)) as admin:
        admin.sendall(b"GET /metrics HTTP/1.0\r\n\r\n")
        page = admin.makefile().read()
    return sum(map(float, re.findall(rf"^hopd_{re.escape(prefix)}.* (\S+)$", page, re.MULTILINE)))


def parser(description: str | None) -> argparse.ArgumentParser:
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument("--hopd", default="target/release/hopd")
    return arguments


def build(tool: str, directory: Path) -> Path:
    """Compiles one of the yardstick's programs."""
    source = Path(__file__).resolve().parent / "yardstick" / f"{tool}.c"
    subprocess.run(["gcc", "-O2", source, "-o", directory / tool, "-luring"], check=True)
    return directory / tool


def build_visit(directory: Path) -> None:
    source = Path(__file__).resolve().parent / "yardstick/visit"
    subprocess.run(["go", "build", "-o", directory / "visit"], cwd=source, check=True)


def drive(load: Path, port: int, mode: str, seconds: float, aliases: Path) -> tuple[int, int]:
    """Runs the load generator. Returns the number of answers, and their p99 in microseconds."""
    command = [load, port, mode, seconds, aliases, "check"]
    answers, _, p99_us, wrong = subprocess.check_output(list(map(str, command))).split()
    if int(wrong):
        raise SystemExit(f"{int(wrong)} wrong answers on port {port}")
    return int(answers), int(p99_us)


def sql(url: str, statement: str) -> str:
    return subprocess.check_output(["psql", "-XAtq", url, "-c", statement], text=True).strip()


@contextlib.contextmanager
def scratch_database(server_url: str, name: str, template: str = "template1") -> Iterator[str]:
    """Creates a database on the server of `server_url`, yields its URL, and then drops it."""
    sql(server_url, f"CREATE DATABASE {name} TEMPLATE {template}")
    try:
        yield urlsplit(server_url)._replace(path=f"/{name}").geturl()
    finally:
        sql(server_url, f"DROP DATABASE {name} WITH (FORCE)")


def pin_sessions(url: str, cpu: int) -> int:
    """Pins the Postgres processes of one database to `cpu`.

    Returns how many of them serve pgbench.
    """
    query = "SELECT pid, application_name FROM pg_stat_activity WHERE datname = current_database()"
    sessions = [row.split("|") for row in sql(url, query).splitlines()]
    for pid, _ in sessions:
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            if f" {urlsplit(url).path[1:]} " in Path(f"/proc/{pid}/cmdline").read_text():
                os.sched_setaffinity(int(pid), {cpu})
    return sum(name == "pgbench" for _, name in sessions)


def import_links(hopd: str, url: str, file: Path) -> None:
    for words in (["migrate"], ["import", str(file)]):
        subprocess.run([hopd, *words, "--database-url", url], stdout=subprocess.DEVNULL, check=True)


def get(connection: socket.socket, path: str, headers: str = "") -> bytes:
    """Sends a GET and reads once, which is enough for a small response on loopback."""
    connection.sendall(f"GET {path} HTTP/1.1\r\nHost: s.example\r\n{headers}\r\n".encode())
    return connection.recv(65536)


@contextlib.contextmanager
def serving(hopd: str, *flags: str | Path) -> Iterator[Daemon]:
    addresses = ["--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0"]
    with tempfile.NamedTemporaryFile() as log, tempfile.TemporaryDirectory() as state:
        started = time.monotonic()
        command = [hopd, "serve", *addresses, "--log-format", "json", *flags]
        process = subprocess.Popen(command, stderr=log, env=os.environ | {"XDG_STATE_HOME": state})
        try:
            while not (
                found := re.search(r'^.*"serving".*\n', Path(log.name).read_text(), re.MULTILINE)
            ):
                if process.poll() is not None:
                    raise SystemExit(Path(log.name).read_text())
                time.sleep(0.002)
            event = json.loads(found.group())
            port, admin = (int(event[key].rsplit(":")[-1]) for key in ("listen", "admin"))
            yield Daemon(process, port, admin, time.monotonic() - started)
        finally:
            process.terminate()
            process.wait()


def make_certificate(work: Path, key_kind: str) -> None:
    """Writes a certificate for s.example and its key to `work/tls`, and both to `both.pem`."""
    chain, key = work / "tls/s.crt", work / "tls/s.key"
    chain.parent.mkdir()
    command = ["openssl", "req", "-x509", "-nodes", "-newkey", *KEYS[key_kind]]
    command += ["-subj", "/CN=s.example", "-addext", "subjectAltName=DNS:s.example"]
    subprocess.run([*command, "-out", chain, "-keyout", key], check=True, capture_output=True)
    (work / "both.pem").write_text(chain.read_text() + key.read_text())


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def cpu_ns(pid: int) -> int:
    return sum(int(f.read_text().split()[0]) for f in Path(f"/proc/{pid}/task").glob("*/schedstat"))


@contextlib.contextmanager
def pinned(cpu: int, pid: int = 0) -> Iterator[None]:
    """Pins this thread, or `pid`, to `cpu` during the block. Its new children stay pinned."""
    before = os.sched_getaffinity(pid)
    os.sched_setaffinity(pid, {cpu})
    try:
        yield
    finally:
        os.sched_setaffinity(pid, before)


@contextlib.contextmanager
def running(command: Sequence[str | Path], port: int, patience: float = 120) -> Iterator[int]:
    """Starts a server, and yields its process id once it listens on `port`."""
    deadline = time.monotonic() + patience
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen(command, stdout=log, stderr=log) as process,
    ):
        try:
            while True:
                if process.poll() is not None or time.monotonic() > deadline:
                    ended = process.returncode is not None
                    how = f"status {process.returncode}" if ended else f"not in {patience:.0f} s"
                    why = Path(log.name).read_text()[-400:] or how
                    raise SystemExit(f"{command[0]} did not start: {why}")
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.05)
            yield process.pid
        finally:
            process.terminate()


@contextlib.contextmanager
def nginx(
    http: str, main: str = "master_process off;", events: str = "", patience: float = 120
) -> Iterator[tuple[int, int]]:
    """Runs nginx, and yields its process id and the port that replaces PORT in `http`."""
    with tempfile.TemporaryDirectory() as directory:
        work, port = Path(directory), free_port()
        (work / "conf").write_text(
            f"daemon off; {main} pid {work}/pid; pcre_jit on; events {{ {events} }} http {{"
            "access_log off; absolute_redirect off; keepalive_requests 1000000000;"
            f"{http.replace('PORT', str(port))} }}"
        )
        with running(["nginx", "-e", "stderr", "-c", work / "conf"], port, patience) as pid:
            yield pid, port
