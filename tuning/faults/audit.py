"""Checks the totals of a whole run: clicks, click limits, memory and descriptors."""

import bisect
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace

import cpu_waits
from history import Answer, History, Kind, Part, Sample, Violation
from judge import describe

# A killed replica may lose the clicks of this many seconds before the kill. Time in which it was
# frozen does not count, since it could write nothing then.
KILL_LOSES = 0.25
# Allowed growth, for stacks, buffers and connections that are first used during some fault.
MEMORY_SLACK = 3 << 20
# What the largest valid calls may take while they last.
MEMORY_FOR_CALLS = 512 << 20
# The second 4 is for the admin listener's connections to Postgres, which its first calls open.
DESCRIPTOR_SLACK = 4 + 4
LAST_SECONDS = 3.0
# The workers' click queues (src/clicks/queue.rs) are ring buffers. Their pages become resident as
# clicks are written, until they wrap around, and that growth is not a leak.
RINGS = 4 * (8 << 20)
RING_BYTES_A_CLICK = 192


def violations(history: History) -> Iterator[Violation]:
    yield from clicks(history)
    yield from limits(history)
    yield from leaks(history)


def clicks(history: History) -> Iterator[Violation]:
    rows = Counter(number for number, _ in history.clicks)
    unsaved = {number for restore in history.restores for number in restore.unsaved_clicks}
    for answer in history.answers + history.tenant_answers:
        count = rows.pop(answer.id, 0)
        if count > 1:
            yield Violation("click doubled", answer.sent, describe(answer))
        elif count and answer.status and not answer.is_redirect:
            yield Violation("click invented", answer.sent, describe(answer))
        elif answer.is_redirect and not (
            count or answer.id in unsaved or may_lose(answer, history)
        ):
            yield Violation("click lost", answer.sent, describe(answer))
    end = max((answer.received for answer in history.answers), default=0)
    for number in rows:
        yield Violation("click invented", end, f"no request has the number {number}")
    by_link = Counter(link for _, link in history.clicks)
    for link in sorted(by_link.keys() | history.totals.keys()):
        if (total := history.totals.get(link, 0)) != by_link[link]:
            yield Violation("wrong total", end, f"{link} has {by_link[link]} rows, not {total}")


def may_lose(answer: Answer, history: History) -> bool:
    faults = [it for it in history.faults if it.part is Part.REPLICA]
    own = sorted((it for it in faults if it.replica == answer.replica), key=lambda it: it.start)
    waits = cpu_waits.between(history, answer.replica, answer.sent, answer.received + 1)
    written_by = answer.received + KILL_LOSES + waits.for_clicks
    for fault in own:
        if fault.kind is Kind.FREEZE and fault.overlaps(answer.received, written_by):
            written_by += fault.end - max(fault.start, answer.received)
    return any(it.kind is Kind.KILL and it.overlaps(answer.sent, written_by) for it in own)


def limits(history: History) -> Iterator[Violation]:
    by_alias: dict[str, list[Answer]] = defaultdict(list)
    for answer in history.answers:
        by_alias[answer.alias].append(answer)
    for alias, answers in by_alias.items():
        link = history.links.get(alias)
        if not link or not link.limit:
            continue
        opened = sum(answer.is_redirect for answer in answers)
        # If the reply to a commit is lost, the click is spent but the visitor gets no redirect.
        unsure = sum(answer.status in (None, 503) for answer in answers)
        # A restore gives back the clicks that were spent after its dump was taken.
        given_back = sum(it.unsaved_consumed.get(alias, 0) for it in history.restores)
        consumed = history.consumed.get(alias, 0) + given_back
        at = answers[0].sent
        detail = f"/{alias} allows {link.limit}, opened {opened} times and counts {consumed}"
        if max(opened, consumed) > link.limit + given_back:
            yield Violation("limit exceeded", at, detail)
        elif not opened <= consumed <= opened + unsure:
            yield Violation("limit miscounted", at, detail)
        elif consumed < link.limit and any(answer.status == 410 for answer in answers):
            yield Violation("closed early", at, detail)


def without_rings(history: History) -> Iterator[Sample]:
    born = history.samples[0].at
    redirects = sorted(
        answer.received
        for answer in history.answers + history.tenant_answers
        if answer.replica == history.spared and answer.is_redirect and answer.sent > born
    )
    for sample in history.samples:
        touched = bisect.bisect(redirects, sample.at) * RING_BYTES_A_CLICK
        yield replace(sample, memory=sample.memory - min(touched, RINGS))


def levels(history: History) -> tuple[Sample, Sample]:
    """Returns the resource use after warm-up and at the end.

    Outages close descriptors, so the early count is the 90th percentile and not the median. What
    the tenant's calls take while they last would hide a leak, so those times are left out.
    """
    heavy = [it for it in history.faults if it.kind is Kind.LARGEST_INPUTS]
    samples = [
        sample
        for sample in without_rings(history)
        if not any(it.overlaps(sample.at, sample.at) for it in heavy)
    ]
    early = samples[len(samples) // 4 : len(samples) // 2 + 1]
    late = [it for it in samples if it.at >= samples[-1].at - LAST_SECONDS]
    descriptors = sorted(it.descriptors for it in early)[len(early) * 9 // 10]
    return (
        Sample(early[0].at, statistics.median_high(it.memory for it in early), descriptors),
        Sample(late[0].at, min(it.memory for it in late), min(it.descriptors for it in late)),
    )


def leaks(history: History) -> Iterator[Violation]:
    early, late = levels(history)
    if late.memory > early.memory + MEMORY_SLACK:
        yield Violation("memory grew", late.at, f"from {early.memory} to {late.memory} bytes")
    peak = max(history.samples, key=lambda it: it.memory)
    if peak.memory > history.samples[0].memory + MEMORY_FOR_CALLS:
        yield Violation("memory peaked", peak.at, f"at {peak.memory} bytes")
    if late.descriptors > early.descriptors + DESCRIPTOR_SLACK:
        detail = f"from {early.descriptors} to {late.descriptors}"
        yield Violation("descriptors grew", late.at, detail)
