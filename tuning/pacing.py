"""Runs the open-loop generator, and pools what its rounds measure."""

import contextlib
import json
import statistics
import subprocess
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

PERCENTILES = (50, 90, 99, 99.9, 99.99)
# The generator shares its CPU, and at a high rate it would use all of it if it woke for every
# request. So it sends in bursts.
MOST_WAKE_UPS_A_SECOND = 2000
PRIORITIES = (["chrt", "--fifo", "50"], ["nice", "-n", "-20"])


def percentile(histogram: Counter[int], rank: float) -> int:
    left = histogram.total() * rank / 100
    for micros in sorted(histogram):
        left -= histogram[micros]
        if left <= 0:
            return micros
    return max(histogram)


class Tally:
    """The pooled measurements of one server's rounds, in one condition at one rate."""

    COLUMNS = (
        *(f"p{rank}" for rank in PERCENTILES),
        "max",
        "late_p99",
        "own_p99",
        "own_p99.9",
        "requests",
    )
    HEADING = "".join(f"{column:>10}" for column in COLUMNS)

    def __init__(self) -> None:
        self.latency: Counter[int] = Counter()
        self.lateness: Counter[int] = Counter()
        self.in_server: Counter[int] = Counter()
        self.events: Counter[str] = Counter()
        self.edit_rates: list[float] = []
        self.seconds = self.cpu_seconds = 0.0

    def add(self, report: bytes) -> None:
        found = json.loads(report)
        self.latency.update(dict(found["latency"]))
        self.lateness.update(dict(found["lateness"]))
        self.in_server.update(dict(found["in_server"]))
        self.events.update({key: found[key] for key in ("wrong", "reconnects")})
        self.seconds += found["seconds"]
        self.cpu_seconds += found["cpu_seconds"]

    def figures(self) -> dict[str, float]:
        figures: dict[str, float] = {f"p{it}": percentile(self.latency, it) for it in PERCENTILES}
        figures |= {
            "max": max(self.latency),
            "late_p99": percentile(self.lateness, 99),
            "own_p99": percentile(self.in_server, 99),
            "own_p99.9": percentile(self.in_server, 99.9),
            "requests": self.latency.total(),
            "seconds": round(self.seconds, 1),
            "generator_cpu": round(self.cpu_seconds / self.seconds, 2),
        }
        if self.edit_rates:
            figures["edits_a_second"] = round(statistics.mean(self.edit_rates))
        return figures | dict(self.events)

    def __str__(self) -> str:
        figures = self.figures()
        columns = "".join(f"{figures.pop(column):10}" for column in self.COLUMNS)
        return f"{columns}  {' '.join(f'{key}={it}' for key, it in figures.items() if it)}"


def is_permitted(prefix: list[str]) -> bool:
    tried = subprocess.run([*prefix, "true"], capture_output=True, check=False)
    return not tried.returncode and not tried.stderr


class Pacer:
    def __init__(self, program: Path, aliases: Path) -> None:
        self.program, self.aliases = program, aliases
        self.prefix = next(filter(is_permitted, PRIORITIES), [])
        self.priority = " ".join(self.prefix) or "no special priority"

    def command(self, port: int, rate: int, burst: int, seconds: float) -> list[str]:
        return list(map(str, [self.program, port, rate, burst, seconds, self.aliases]))

    @contextlib.contextmanager
    def load(self, port: int, rate: int, tally: Tally) -> Iterator[None]:
        """Keeps up the load for as long as the block runs."""
        burst = max(1, rate // MOST_WAKE_UPS_A_SECOND)
        command = self.prefix + self.command(port, rate, burst, seconds=150)
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as paced:
            assert paced.stdin and paced.stdout
            if paced.stdout.readline():
                yield
            paced.stdin.close()
            report = paced.stdout.read()
        if paced.returncode:
            raise SystemExit("the generator failed")
        tally.add(report)

    def ask_for_all(self, port: int) -> None:
        """Asks for each alias once, as fast as the answers come."""
        count = self.aliases.read_bytes().count(b"\n")
        command = self.command(port, rate=count, burst=count, seconds=0.5)
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as paced:
            paced.wait()
