"""Records how long the machine keeps threads waiting for a CPU.

The manual's times hold on a machine that has CPU to spare. The campaign overloads its own, so the
judge adds the waits that were measured, up to a limit.
"""

import asyncio
import bisect
import contextlib
import time
from collections.abc import Iterable
from pathlib import Path

from history import CpuWait, History

EVERY = 0.02
MOST_EXCUSED = 0.75


class Threads:
    def __init__(self) -> None:
        self.waited: dict[Path, int] = {}

    def longest_wait(self, tasks: Iterable[Path]) -> float:
        """Since the last call."""
        before, self.waited = self.waited, {}
        for task in tasks:
            with contextlib.suppress(OSError, IndexError):  # It has ended.
                self.waited[task] = int((task / "schedstat").read_bytes().split()[1])
        waits = (total - before.get(task, total) for task, total in self.waited.items())
        return max(waits, default=0) / 1e9


async def watch(tasks: dict[str, list[Path]], history: History, replicas: Iterable[str]) -> None:
    """`tasks` is kept current by the caller. It has folders in /proc, by group of threads."""
    groups = {name: Threads() for name in tasks}
    totals = dict.fromkeys(replicas, CpuWait(time.monotonic(), 0, 0))
    while True:
        slept_at = time.monotonic()
        await asyncio.sleep(EVERY)
        own = time.monotonic() - slept_at - EVERY  # This process runs the proxies.
        waits = {name: it.longest_wait(tasks[name]) for name, it in groups.items()}
        for name, total in totals.items():
            edits = own + waits["postgres"] + waits[f"{name} backend"] + waits[f"{name} worker"]
            clicks = waits[f"{name} click-writer"]
            totals[name] = CpuWait(
                time.monotonic(), total.for_edits + edits, total.for_clicks + clicks
            )
            history.cpu_waits.setdefault(name, []).append(totals[name])


def between(history: History, replica: str, start: float, end: float) -> CpuWait:
    """The waits that may have fallen between these times."""
    samples = history.cpu_waits.get(replica) or [CpuWait(0, 0, 0)]
    end = max(start, end)
    first = samples[max(0, bisect.bisect(samples, start, key=lambda it: it.at) - 1)]
    # The kernel counts a wait only once it is over.
    last = samples[min(len(samples) - 1, bisect.bisect(samples, end, key=lambda it: it.at) + 1)]
    edits, clicks = last.for_edits - first.for_edits, last.for_clicks - first.for_clicks
    return CpuWait(end, min(edits, MOST_EXCUSED), min(clicks, MOST_EXCUSED))
