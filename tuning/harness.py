"""What the benchmarks share: starting a daemon, asking it things, and reading its memory."""

import argparse
import contextlib
import json
import re
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

TARGET = "https://www.example.com/articles/2026/some-campaign-landing-page/"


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
        with socket.create_connection(("127.0.0.1", self.admin_port)) as admin:
            admin.sendall(b"GET /metrics HTTP/1.0\r\n\r\n")
            page = admin.makefile().read()
        return sum(
            map(float, re.findall(rf"^hopd_{re.escape(prefix)}.* (\S+)$", page, re.MULTILINE))
        )


def parser(description: str | None) -> argparse.ArgumentParser:
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument("--hopd", default="target/release/hopd")
    return arguments


def load_generator(directory: Path) -> Path:
    """Builds the yardstick's generator, which asks for random 7-byte aliases from a file."""
    source = Path(__file__).resolve().parent / "yardstick" / "load.c"
    subprocess.run(["gcc", "-O2", source, "-o", directory / "load", "-luring"], check=True)
    return directory / "load"


def sql(url: str, statement: str) -> str:
    return subprocess.check_output(["psql", "-XAtq", url, "-c", statement], text=True).strip()


def get(connection: socket.socket, path: str, headers: str = "") -> bytes:
    """One small answer, which arrives in one piece on loopback."""
    connection.sendall(f"GET {path} HTTP/1.1\r\nHost: s.example\r\n{headers}\r\n".encode())
    return connection.recv(65536)


@contextlib.contextmanager
def serving(hopd: str, *flags: str | Path) -> Iterator[Daemon]:
    addresses = ["--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0"]
    with tempfile.NamedTemporaryFile() as log:
        started = time.monotonic()
        command = [hopd, "serve", *addresses, "--log-format", "json", *flags]
        process = subprocess.Popen(command, stderr=log)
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


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def cpu_ns(pid: int) -> int:
    return sum(int(f.read_text().split()[0]) for f in Path(f"/proc/{pid}/task").glob("*/schedstat"))


@contextlib.contextmanager
def nginx(http: str) -> Iterator[tuple[int, int]]:
    """Gives the process id, and the port that stands for PORT in the `http` block."""
    with tempfile.TemporaryDirectory() as directory:
        work, port = Path(directory), free_port()
        (work / "conf").write_text(
            f"daemon off; master_process off; pid {work}/pid; pcre_jit on; events {{}} http {{"
            "access_log off; absolute_redirect off; keepalive_requests 1000000;"
            f"{http.replace('PORT', str(port))} }}"
        )
        with subprocess.Popen(["nginx", "-e", work / "log", "-c", work / "conf"]) as process:
            try:
                while not (work / "pid").exists():
                    if process.poll() is not None:
                        raise SystemExit((work / "log").read_text())
                    time.sleep(0.05)
                yield process.pid, port
            finally:
                process.kill()
