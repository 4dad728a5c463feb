"""The summary of a run, and the events that led to its first violations."""

from collections import Counter
from collections.abc import Iterator

import audit
from history import REPLICAS, History, Kind, Violation
from judge import Judge

EXAMPLES = 5
AROUND = 4.0


def tally(counts: Counter[str]) -> str:
    return ", ".join(f"{name}: {count}" for name, count in sorted(counts.items()))


def summary(history: History, violations: list[Violation]) -> Iterator[str]:
    answers = history.answers
    judges = {replica: Judge(history, replica) for replica in REPLICAS}
    calm = Counter(
        it.replica for it in answers if not judges[it.replica].during(it.sent, it.received)
    )
    statuses = Counter(str(answer.status or "none") for answer in answers)
    yield f"answers      {len(answers)} ({tally(statuses)})"
    yield f"unimpaired   {tally(calm)}"
    versions = Counter(f"HTTP/{it.http_version}" for it in answers if it.status)
    yield f"protocols    {tally(versions)}"
    bulk = sum(edit.is_bulk for edit in history.edits)
    yield f"edits        {len(history.edits)}, {bulk} of them bulk"
    injected = Counter(fault.name for fault in history.faults if fault.kind is not Kind.LAG)
    yield f"faults       {tally(injected)}"
    yield f"lags         {len(history.faults) - injected.total()} of Postgres or of this checker"
    calls = Counter(str(call.status or "none") for call in history.calls)
    visits = Counter(f"{it.alias} {it.status or 'none'}" for it in history.tenant_answers)
    yield f"tenant       calls ({tally(calls)}); visits ({tally(visits)})"
    unsaved = sum(len(restore.unsaved_clicks) for restore in history.restores)
    yield f"restores     {len(history.restores)}, whose dumps lacked {unsaved} stored clicks"
    stored = {number for number, _ in history.clicks}
    redirects = {answer.id for answer in answers + history.tenant_answers if answer.is_redirect}
    yield (
        f"clicks       {len(history.clicks)} rows for {len(redirects)} redirects;"
        f" {len(redirects - stored)} lost, {len(stored - redirects)} with no redirect seen"
    )
    early, late = audit.levels(history)
    span = f"over {late.at - early.at:.0f} s, less the click rings"
    yield f"memory       {early.memory / 2**20:.1f} to {late.memory / 2**20:.1f} MiB {span}"
    yield f"peak memory  {max(it.memory for it in history.samples) / 2**20:.1f} MiB"
    yield f"descriptors  {early.descriptors} to {late.descriptors}"
    yield f"violations   {tally(Counter(it.rule for it in violations)) or 'none'}"


def timeline(history: History, violations: list[Violation], began: float) -> Iterator[str]:
    """Every fault, the first violations of each rule, and what was logged around them."""
    rules = {violation.rule for violation in violations}
    firsts = [min(it.at for it in violations if it.rule == rule) for rule in rules]
    events = [
        (it.start, f"{it.name} ({it.replica or 'all'}) until {it.end - began:.3f}")
        for it in history.faults
        if it.kind is not Kind.LAG or any(it.overlaps(at - AROUND, at + AROUND) for at in firsts)
    ]
    for rule in rules:
        examples = sorted((it.at, it.detail) for it in violations if it.rule == rule)[:EXAMPLES]
        events += [(at, f"VIOLATION {rule}: {detail}") for at, detail in examples]
    for at, line in history.log:
        if any(abs(at - first) < AROUND for first in firsts):
            events.append((at, f"  {line}"))
    for at, text in sorted(events):
        yield f"{at - began:8.3f}  {text}"
