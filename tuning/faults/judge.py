"""Checks each answer against the promises of docs/caching.md.

Neither a Redis fault nor pressure excuses a wrong or late answer. The one exception is the link
that an open transaction has locked, whose visitors may wait or get 503. A restore counts as an
outage of Postgres. A Postgres that accepts no writes excuses only the refusal of gates and calls.
"""

import bisect
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

import cpu_waits
from history import (
    HELD,
    REPLICAS,
    RESTORES,
    ROUND_TRIPS,
    Answer,
    Call,
    Edit,
    Fault,
    History,
    Kind,
    Link,
    Part,
    Violation,
)


@dataclass(frozen=True)
class Limit:
    seconds: float
    round_trips: int

    def at(self, round_trip: float) -> float:
        return self.seconds + self.round_trips * round_trip


# Within which an edit must be served: normally, if its keys have to be read, and if a connection
# fails silently.
EDIT_ARRIVES = Limit(0.05, 2)
BULK_EDIT_ARRIVES = Limit(0.05, 4)
EDIT_ARRIVES_IN_SILENCE = Limit(3.0, 3)
# From the end of a fault until all is as before.
RECOVERY = Limit(1.5, 16)
# Far longer than what is promised, since the machine may be busy.
STALL = Limit(2.0, 10)
LISTENING_ENDS = 1.5
SILENT = (Kind.CUT, Kind.SEVER, Kind.FREEZE, Kind.LAG)

Verdict = tuple[str, str] | None  # The rule that is broken, and how.


def is_downtime(fault: Fault) -> bool:
    return fault.part is Part.REPLICA and fault.kind in (Kind.KILL, Kind.STOP)


def is_deafness(fault: Fault) -> bool:
    """Whether the replica misses edits, though Postgres would answer a new connection."""
    return fault.kind is Kind.SEVER or (fault.part, fault.kind) == (Part.REPLICA, Kind.FREEZE)


def is_outage(fault: Fault) -> bool:
    return not is_downtime(fault) and not is_deafness(fault)


def violations(history: History) -> Iterator[Violation]:
    for replica in REPLICAS:
        judge = Judge(history, replica)
        answers = (answer for answer in history.answers if answer.replica == replica)
        for answer in sorted(answers, key=lambda it: it.received):
            if verdict := judge.verdict(answer):
                rule, how = verdict
                yield Violation(rule, answer.sent, f"{describe(answer)}: {how}")
        for call in history.calls:
            if call.replica == replica and not judge.accepts(call):
                yield Violation("valid call failed", call.sent, f"{call.status} for {call.detail}")
    for restore in history.restores:
        for line in restore.damage:
            yield Violation("restore damaged", restore.at, line)
    for at, replica, code in history.exits:
        if code != 0:
            yield Violation("unclean exit", at, f"{replica} ended with {code}")
    for at, replica, listened in history.stops:
        if listened > LISTENING_ENDS:
            yield Violation("slow stop", at, f"{replica} listened for {listened:.1f} s more")
    for at, line in history.log:
        if "panicked" in line:
            yield Violation("panic", at, line)


def seconds(start: float, end: float) -> range:
    return range(int(start), int(end) + 1)


def describe(answer: Answer) -> str:
    return (
        f"{answer.replica} /{answer.alias} gave {answer.status} {answer.detail}".rstrip()
        + f" in {answer.received - answer.sent:.3f} s over HTTP/{answer.http_version}"
    )


class Judge:
    """Judges one replica's answers, which must be passed in the order that they arrived."""

    def __init__(self, history: History, replica: str):
        self.history, self.links, self.round_trip = history, history.links, ROUND_TRIPS[replica]
        recovery = RECOVERY.at(self.round_trip)
        felt = [it for it in history.faults if it.replica in (None, replica)]
        self.downtimes = [fault for fault in felt if is_downtime(fault)]
        self.transactions = [it for it in felt if it.kind is Kind.OPEN_TRANSACTION]
        self.read_only = [
            replace(it, end=it.end + recovery) for it in felt if it.kind is Kind.READ_ONLY
        ]
        # Faults are indexed by each second they overlap, since a busy machine has thousands of
        # lags.
        self.impairments: dict[int, list[Fault]] = defaultdict(list)
        for fault in felt:
            if fault.part not in (Part.REDIS, Part.PRESSURE) and fault.kind is not Kind.READ_ONLY:
                longer = replace(fault, end=fault.end + recovery)
                for second in seconds(longer.start, longer.end):
                    self.impairments[second].append(longer)
        self.restores = [edit for edit in history.edits if edit.is_restore]
        self.edits: dict[str, list[Edit]] = defaultdict(list)
        for edit in history.edits:
            for alias in edit.targets:
                self.edits[alias].append(edit)
        self.last_served: dict[str, Answer] = {}

    def during(self, start: float, end: float) -> list[Fault]:
        near = (fault for second in seconds(start, end) for fault in self.impairments[second])
        return [fault for fault in near if fault.overlaps(start, end)]

    def is_read_only(self, start: float, end: float) -> bool:
        return any(it.overlaps(start, end) for it in self.read_only)

    def verdict(self, answer: Answer) -> Verdict:
        if answer.status is None:
            if any(it.overlaps(answer.connected, answer.received) for it in self.downtimes):
                return None
            return "connection error", "the replica was up"
        link = self.links.get(answer.alias)
        is_held = answer.alias == HELD and any(
            it.overlaps(answer.sent, answer.received) for it in self.transactions
        )
        if is_held and answer.status == 503:
            return None
        is_slow = answer.received - answer.sent > STALL.at(self.round_trip)
        if is_slow and not is_held and not self.during(answer.sent, answer.received):
            return "stall", "nothing was broken"
        if answer.status == 503:
            return self.refusal(answer, link)
        if link and (link.limit or link.password):
            return gate(answer, link)
        if answer.status not in (302, 404):
            return "wrong answer", "expected 302 or 404"
        if not self.during(answer.sent, answer.received):
            self.last_served[answer.alias] = answer
        return self.freshness(answer)

    def accepts(self, call: Call) -> bool:
        """The tenant's calls are valid, so only a fault may make one fail."""
        faults = self.during(call.sent, call.received)
        if call.status in (None, 503):
            return bool(faults) or self.is_read_only(call.sent, call.received)
        # While the schema is not whole, the API says that the database needs `hopd migrate`.
        is_unmigrated = call.status == 409 and any(it.kind in RESTORES for it in faults)
        return call.status in (200, 201) or is_unmigrated

    def refusal(self, answer: Answer, link: Link | None) -> Verdict:
        is_gate = link and (link.limit or link.password)
        if is_gate and self.is_read_only(answer.sent, answer.received):
            return None
        if not self.during(answer.sent, answer.received):
            return "needless 503", "Postgres was within reach"
        served = self.last_served.get(answer.alias)
        if link and served and served.is_redirect and not self.may_forget(served, answer.received):
            edits = (it for it in self.edits[answer.alias] if it.start <= answer.received)
            edited = max((it.end for it in edits), default=-math.inf)
            ages = answer.sent - served.sent, answer.sent - edited
            return "known link refused", "served {:.3f} s and edited {:.3f} s before".format(*ages)
        return None

    def may_forget(self, served: Answer, until: float) -> bool:
        """Whether an edit or a kill may have removed the link from the cache since `served`.

        A clean stop does not count, because it writes the dump.
        """
        return any(
            edit.start <= until and served.sent <= self.arrival(served, edit)
            for edit in self.edits[served.alias] + self.restores
        ) or any(it.kind is Kind.KILL and it.overlaps(served.sent, until) for it in self.downtimes)

    def freshness(self, answer: Answer) -> Verdict:
        """Walks back through the link's edits to the state that the answer shows.

        The answer is stale if any later edit should already have arrived.
        """
        shown = answer.detail if answer.is_redirect else None
        edits = self.edits[answer.alias]
        begun = edits[: bisect.bisect(edits, answer.received, key=lambda edit: edit.start)]
        overdue = None
        for edit in reversed(begun):
            if edit.targets[answer.alias] == shown:
                break
            if not self.may_miss(answer, edit):
                overdue = edit
        else:
            if shown is not None:
                return "wrong answer", "the link never said so"
        if overdue:
            rule = "stale target" if shown else "404 for a live link"
            return rule, f"{answer.sent - overdue.end:.3f} s after the edit's commit"
        return None

    def arrival(self, answer: Answer, edit: Edit) -> float:
        """By when the edit must be served, if nothing is broken."""
        limit = BULK_EDIT_ARRIVES if edit.is_bulk else EDIT_ARRIVES
        waits = cpu_waits.between(self.history, answer.replica, edit.start, answer.received)
        return edit.end + limit.at(self.round_trip) + waits.for_edits

    def may_miss(self, answer: Answer, edit: Edit) -> bool:
        age, arrival = answer.sent - edit.end, self.arrival(answer, edit)
        if answer.sent <= arrival:
            return True
        deafening = self.during(edit.start, arrival)
        # Until its lease runs out, a replica cannot know that it has stopped hearing edits.
        is_silent = any(it.kind in SILENT for it in deafening)
        if is_silent and age <= EDIT_ARRIVES_IN_SILENCE.at(self.round_trip):
            return True
        # While Postgres is unreachable, a cached redirect may miss an edit that was never heard. A
        # cached 404 may not, because the answer must then be 503.
        return answer.is_redirect and any(
            is_outage(now) or (is_deafness(now) and now is not then)
            for then in deafening
            for now in self.during(answer.sent, answer.received)
        )


def gate(answer: Answer, link: Link) -> Verdict:
    expected: list[tuple[int, str]]
    if link.limit:
        expected = [(302, link.target), (410, "")]
    elif answer.password == link.password:
        expected = [(303, link.target)]
    else:
        expected = [(200, "")]
    if (answer.status, answer.detail) in expected:
        return None
    return "wrong answer", f"expected one of {expected}"
