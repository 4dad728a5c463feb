"""Runs memtrace.c, reads its log by thread and cache line, and names the addresses in it."""

import bisect
import re
import shutil
import subprocess
from collections import Counter, defaultdict
from pathlib import Path

LINE_BYTES = 64
# Maps a cache line to the number of accesses for each (offset in the line, instruction address).
Accesses = defaultdict[int, Counter[tuple[int, int]]]


class Thread:
    def __init__(self, number: int) -> None:
        self.number = number
        self.loads: Accesses = defaultdict(Counter)
        self.stores: Accesses = defaultdict(Counter)

    def lines(self) -> set[int]:
        return self.loads.keys() | self.stores.keys()

    def uses(self, line: int) -> int:
        return sum(it[line].total() for it in (self.loads, self.stores) if line in it)


def tracer(work: Path, marker: Path, log: Path) -> list[str]:
    """Builds the valgrind tool, and returns the prefix that runs a command under it."""

    def ask(question: str) -> list[str]:
        return subprocess.check_output(["pkg-config", question, "valgrind"], text=True).split()

    (address,), (prefix,) = ask("--variable=valt_load_address"), ask("--variable=prefix")
    flags = ["-O2", "-fno-stack-protector", "-fno-builtin", "-fno-pie", "-static", "-nostdlib"]
    source, tool = Path(__file__).with_suffix(".c"), work / "memtrace-amd64-linux"
    linking = [f"-Wl,-Ttext-segment={address}", "-u_start", *ask("--libs"), "-lgcc-sup-amd64-linux"]
    subprocess.run(["gcc", *flags, source, "-o", tool, *linking], check=True)
    shutil.copy(f"{prefix}/libexec/valgrind/vgpreload_core-amd64-linux.so", work)
    options = ["--tool=memtrace", "--fair-sched=yes", f"--while={marker}", f"--log-file={log}"]
    return ["env", f"VALGRIND_LIB={work}", "valgrind", "--vgdb=no", *options]


def read_trace(log: Path) -> list[Thread]:
    rows = log.read_bytes().splitlines()
    if b"end of trace" not in rows[-5:]:
        raise SystemExit(f"the trace is not whole: {rows[-20:]}")
    threads: dict[int, Thread] = {}
    for row in (it for it in rows if it.startswith(b"@")):
        _, who, kind, *numbers = row.split()
        number, first, size, code, count = (int(it, 16) for it in (who, *numbers))
        thread = threads.setdefault(number, Thread(number))
        accesses = thread.loads if kind == b"L" else thread.stores
        for line in range(first // LINE_BYTES, (first + size - 1) // LINE_BYTES + 1):
            accesses[line][max(0, first - line * LINE_BYTES), code] += count
    return [threads[number] for number in sorted(threads)]


class AddressSpace:
    """A running process's memory mappings and symbols."""

    def __init__(self, pid: int) -> None:
        self.mappings: list[tuple[range, str]] = []
        self.symbols: list[tuple[int, int, str]] = []
        for row in Path(f"/proc/{pid}/maps").read_text().splitlines():
            span, _, offset, _, _, *path = row.split(maxsplit=5)
            low, high = (int(it, 16) for it in span.split("-"))
            self.mappings.append((range(low, high), Path(path[0]).name if path else "the heap"))
            if path and path[0].startswith("/") and not int(offset, 16):
                self.read_symbols(path[0], low)
        self.symbols.sort()

    def read_symbols(self, path: str, base: int) -> None:
        for table in ([], ["--dynamic"]):
            listing = subprocess.run(["nm", "-CS", *table, path], capture_output=True, check=False)
            rows = re.findall(r"^(\w{16}) (\w{16}) \w (.*)", listing.stdout.decode(), re.MULTILINE)
            self.symbols += [(base + int(at, 16), int(size, 16), name) for at, size, name in rows]

    def name(self, address: int) -> str:
        at, size, name = self.symbols[bisect.bisect(self.symbols, (address + 1,)) - 1]
        if at <= address < at + size:
            return name
        return next((name for span, name in self.mappings if address in span), "freed memory")

    def calls(self, thread: Thread, function: str) -> int:
        """Counts a thread's calls of `function`, by the stores of its first instruction, a push."""
        starts = {at for at, _, name in self.symbols if name == function}
        stores = (access for line in thread.stores.values() for access in line.items())
        return sum(count for (_, code), count in stores if code in starts)
