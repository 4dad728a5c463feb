"""Tests the judge on made-up histories: each rule must report a violation only if there is one."""

import unittest
from dataclasses import replace

import audit
import judge
import schedule
from history import (
    HELD,
    OVERFULL,
    RESTORES,
    Answer,
    Call,
    CpuWait,
    Edit,
    Fault,
    History,
    Kind,
    Link,
    Part,
    Restore,
    Sample,
)

LINKS = {"x": Link("old"), "once": Link("in", limit=1), "locked": Link("in", password="right")}
CREATED = Edit({alias: link.target for alias, link in LINKS.items()}, 0, 0, is_bulk=True)
EDITED = Edit({"x": "new"}, 10, 10.1)
DELETED = Edit({"x": None}, 10, 10.1)

Event = Answer | Edit | Fault


def answer(at: float, status: int | None, detail: str = "", alias: str = "x") -> Answer:
    return Answer(int(at * 1000), "a", alias, None, at, at, at + 0.01, status, detail)


def fault(part: Part, kind: Kind, start: float = 9, end: float = 20) -> Fault:
    return Fault(part, kind, "a", start, end)


def history(*events: Event) -> History:
    return History(
        links=LINKS,
        faults=[it for it in events if isinstance(it, Fault)],
        edits=[CREATED, *(it for it in events if isinstance(it, Edit))],
        answers=[it for it in events if isinstance(it, Answer)],
    )


OUTAGE = fault(Part.POSTGRES, Kind.CUT)


class Answers(unittest.TestCase):
    def check(self, rule: str | None, *events: Event) -> None:
        found = [violation.rule for violation in judge.violations(history(*events))]
        self.assertEqual(found, [rule] if rule else [])

    def test_an_edit_must_be_served_within_50_ms_and_two_round_trips(self) -> None:
        self.check(None, EDITED, answer(10.14, 302, "old"), answer(10, 302, "new"))
        self.check("stale target", EDITED, answer(10.16, 302, "old"))
        self.check("stale target", DELETED, answer(10.16, 302, "old"))
        self.check("wrong answer", EDITED, answer(9, 302, "new"))
        self.check(None, EDITED, replace(answer(10.74, 302, "old"), replica="c"))
        self.check("stale target", EDITED, replace(answer(10.76, 302, "old"), replica="c"))

    def test_waits_for_a_cpu_are_added_up_to_a_limit(self) -> None:
        def is_stale(at: float, waited: float) -> bool:
            doctored = history(EDITED, answer(at, 302, "old"))
            doctored.cpu_waits = {"a": [CpuWait(10, 7, 0), CpuWait(10.2, 7 + waited, 0)]}
            return any(judge.violations(doctored))

        self.assertEqual([is_stale(10.3, 0.2), is_stale(10.4, 0.2)], [False, True])
        self.assertTrue(is_stale(11, 60))

    def test_a_database_that_accepts_no_writes_excuses_only_gates(self) -> None:
        read_only = fault(Part.POSTGRES, Kind.READ_ONLY)
        self.check(None, read_only, answer(12, 503, alias="once"))
        self.check("needless 503", read_only, answer(22, 503, alias="once"))
        self.check("needless 503", read_only, answer(12, 503))
        self.check("needless 503", read_only, answer(12, 503, alias="unknown"))
        self.check("stale target", read_only, EDITED, answer(12, 302, "old"))

    def test_an_answer_that_is_read_late_is_judged_by_when_it_was_asked(self) -> None:
        lag = fault(Part.POSTGRES, Kind.LAG, 25, 30)
        self.check(None, lag, EDITED, replace(answer(9, 302, "old"), received=30))
        self.check(None, lag, EDITED, replace(answer(9, 302, "new"), received=30))

    def test_pressure_excuses_nothing(self) -> None:
        for kind in (*schedule.PRESSURES, Kind.LARGEST_INPUTS):
            pressure = fault(Part.PRESSURE, kind)
            self.check("needless 503", pressure, answer(12, 503, alias="once"))
            self.check("stale target", pressure, EDITED, answer(12, 302, "old"))
            self.check("stall", pressure, replace(answer(12, 302, "old"), received=15))

    def test_a_locked_link_may_be_refused_while_it_is_locked(self) -> None:
        transaction = fault(Part.PRESSURE, Kind.OPEN_TRANSACTION)
        self.check(None, transaction, answer(12, 503, alias=HELD))
        self.check("needless 503", transaction, answer(21, 503, alias=HELD))

    def test_a_restore_is_an_outage(self) -> None:
        for kind in RESTORES:
            restore = fault(Part.POSTGRES, kind)
            self.check(None, restore, answer(12, 503), answer(13, 302, "old"))
            self.check("404 for a live link", restore, answer(12, 404))
            self.check("needless 503", restore, answer(22, 503))
            self.check("known link refused", restore, answer(5, 302, "old"), answer(15, 503))
            taken_back = Edit({"x": "new"}, 8, 8), Edit({"x": "old"}, 9, 20)
            self.check(None, restore, *taken_back, answer(19, 302, "new"))
            self.check("stale target", restore, *taken_back, answer(22, 302, "new"))

    def test_a_restore_leaves_the_schema_whole(self) -> None:
        restores = [Restore(5, frozenset(), {}, []), Restore(9, frozenset(), {}, ["lost: a key"])]
        found = [(it.rule, it.at) for it in judge.violations(History(restores=restores))]
        self.assertEqual(found, [("restore damaged", 9)])

    def test_only_a_fault_may_fail_a_valid_call(self) -> None:
        def fails(status: int | None, *faults: Fault) -> bool:
            doctored = History(faults=list(faults), calls=[Call("a", 12, 13, status, "")])
            return any(judge.violations(doctored))

        restore = fault(Part.POSTGRES, Kind.CLEAN_RESTORE)
        self.assertFalse(fails(201) or fails(503, OUTAGE) or fails(409, restore))
        self.assertTrue(fails(503) and fails(None) and fails(409, OUTAGE))
        self.assertTrue(fails(422, OUTAGE) and fails(401, restore) and fails(500, restore))

    def test_a_stop_ends_listening(self) -> None:
        stopped = History(stops=[(5, "a", 0.5), (9, "a", 4)])
        self.assertEqual([(it.rule, it.at) for it in judge.violations(stopped)], [("slow stop", 9)])

    def test_an_edit_may_take_three_seconds_on_a_silent_connection(self) -> None:
        for silence in (fault(Part.POSTGRES, Kind.SEVER), fault(Part.REPLICA, Kind.FREEZE)):
            self.check(None, silence, EDITED, answer(13, 302, "old"))
            self.check("stale target", silence, EDITED, answer(13.2, 302, "old"))

    def test_an_outage_excuses_only_unheard_edits_and_only_while_it_lasts(self) -> None:
        stale = answer(19, 302, "old")
        self.check(None, OUTAGE, EDITED, stale)
        self.check("stale target", replace(OUTAGE, start=12), EDITED, stale)
        self.check("stale target", replace(OUTAGE, end=17), EDITED, stale)
        self.check("stale target", replace(OUTAGE, replica="b"), EDITED, stale)

    def test_a_restart_excuses_no_stale_target(self) -> None:
        self.check("stale target", fault(Part.REPLICA, Kind.KILL), EDITED, answer(20, 302, "old"))

    def test_redis_excuses_nothing(self) -> None:
        down = fault(Part.REDIS, Kind.CUT)
        self.check("stale target", down, EDITED, answer(11.2, 302, "old"))
        self.check("needless 503", down, answer(12, 503))

    def test_existence(self) -> None:
        self.check(None, DELETED, answer(12, 404), answer(12, 404, alias="unknown"))
        self.check("404 for a live link", OUTAGE, answer(12, 404))
        self.check("wrong answer", OUTAGE, answer(12, 302, "old", alias="unknown"))
        self.check("wrong answer", answer(12, 500))

    def test_503(self) -> None:
        self.check(None, OUTAGE, answer(21, 503))
        self.check("needless 503", OUTAGE, answer(22, 503))

    def test_known_links_outlast_an_outage(self) -> None:
        events = OUTAGE, answer(5, 302, "old"), answer(15, 503)
        self.check("known link refused", *events)
        self.check("known link refused", *events, fault(Part.REPLICA, Kind.STOP, 6, 7))
        self.check(None, *events, fault(Part.REPLICA, Kind.KILL, 6, 7))
        self.check(None, *events, Edit({"x": "new"}, 8, 8))
        self.check(None, *events, Edit({}, 8, 8, is_restore=True))
        self.check("known link refused", *events, Edit({"other": "new"}, 8, 8, is_bulk=True))

    def test_a_full_tier_may_not_forget_a_link_for_the_edit_of_another(self) -> None:
        made_again = Edit({"x": None}, 1, 1), Edit({"x": "old"}, 2, 2)
        events = OUTAGE, answer(5, 302, "old"), answer(15, 503)
        full = [replace(it, replica=OVERFULL) for it in events]
        self.check("known link refused", *full, *made_again, Edit({"other": "new"}, 8, 8))

    def test_connections_fail_only_while_the_replica_is_down(self) -> None:
        self.check(None, fault(Part.REPLICA, Kind.KILL), answer(12, None))
        self.check("connection error", fault(Part.REPLICA, Kind.KILL), answer(21, None))
        self.check("connection error", OUTAGE, answer(12, None))

    def test_passwords(self) -> None:
        opened = answer(12, 303, "in", alias="locked")
        self.check(None, replace(opened, password="right"))
        self.check("wrong answer", OUTAGE, replace(opened, password="wrong"))
        self.check("wrong answer", opened)


class Counts(unittest.TestCase):
    def clicks(self, rows: int, total: int, *events: Event) -> list[str]:
        doctored = history(*events)
        doctored.clicks = [(doctored.answers[0].id, "x")] * rows
        doctored.totals = {"x": total}
        return [violation.rule for violation in audit.clicks(doctored)]

    def test_clicks(self) -> None:
        click = answer(8.5, 302, "old")
        self.assertEqual(self.clicks(1, 1, click), [])
        self.assertEqual(self.clicks(2, 2, click), ["click doubled"])
        self.assertEqual(self.clicks(1, 2, click), ["wrong total"])
        self.assertEqual(self.clicks(1, 1, answer(8.5, 503)), ["click invented"])
        self.assertEqual(self.clicks(1, 1, answer(8.5, None)), [])

    def test_only_the_last_quarter_of_a_second_before_a_kill_may_be_lost(self) -> None:
        click, kill = answer(8.8, 302, "old"), fault(Part.REPLICA, Kind.KILL)
        self.assertEqual(self.clicks(0, 0, click, kill), [])
        stop = replace(kill, kind=Kind.STOP)
        for other in (replace(kill, start=9.1), replace(kill, replica="b"), stop, OUTAGE):
            self.assertEqual(self.clicks(0, 0, click, other), ["click lost"])

    def test_a_frozen_replica_has_no_time_to_write_its_clicks(self) -> None:
        click, freeze = answer(8.8, 302, "old"), fault(Part.REPLICA, Kind.FREEZE, 9, 13)
        self.assertEqual(self.clicks(0, 0, click, freeze, fault(Part.REPLICA, Kind.KILL, 13)), [])
        late = fault(Part.REPLICA, Kind.KILL, 13.1)
        self.assertEqual(self.clicks(0, 0, click, freeze, late), ["click lost"])

    def test_a_restore_may_lose_only_what_was_stored_after_its_dump(self) -> None:
        unsaved, spooled = answer(8, 302, "old"), answer(8.5, 302, "old")
        doctored = history(unsaved, spooled, fault(Part.POSTGRES, Kind.PLAIN_RESTORE))
        doctored.restores = [Restore(20, frozenset([unsaved.id]), {}, [])]
        self.assertEqual([(it.rule, it.at) for it in audit.clicks(doctored)], [("click lost", 8.5)])

    def test_the_tenants_clicks_are_stored_too(self) -> None:
        doctored = History(tenant_answers=[answer(8, 302, "old")])
        self.assertEqual([it.rule for it in audit.clicks(doctored)], ["click lost"])

    def test_limits(self) -> None:
        def rules(consumed: int, *statuses: int, unsaved: int = 0) -> list[str]:
            doctored = history(*(answer(1, status, alias="once") for status in statuses))
            doctored.consumed = {"once": consumed}
            doctored.restores = [Restore(2, frozenset(), {"once": unsaved}, [])]
            return [violation.rule for violation in audit.limits(doctored)]

        self.assertEqual(rules(1, 302, 410), [])
        self.assertEqual(rules(1, 503, 410), [])
        self.assertEqual(rules(1, 302, 302), ["limit exceeded"])
        self.assertEqual(rules(0, 302), ["limit miscounted"])
        self.assertEqual(rules(0, 410), ["closed early"])
        self.assertEqual(rules(0, 302, 410, unsaved=1), [])
        self.assertEqual(rules(1, 302, 302, 410, unsaved=1), [])
        self.assertEqual(rules(1, 302, 302, 302, unsaved=1), ["limit exceeded"])

    def test_leaks(self) -> None:
        def rules(memory: int, descriptors: int) -> list[str]:
            samples = [Sample(at, memory * at, descriptors * at) for at in range(60)]
            return [violation.rule for violation in audit.leaks(History(samples=samples))]

        self.assertEqual(rules(0, 0), [])
        self.assertEqual(rules(200_000, 0), ["memory grew"])
        self.assertEqual(rules(0, 1), ["descriptors grew"])

    def test_the_tenants_calls_hide_no_leak(self) -> None:
        calls = fault(Part.PRESSURE, Kind.LARGEST_INPUTS, 10, 35)
        samples = [Sample(at, 200_000 * at + (10 <= at <= 35) * 10**8, 0) for at in range(60)]
        found = audit.leaks(History(faults=[calls], samples=samples))
        self.assertEqual([it.rule for it in found], ["memory grew"])

    def test_memory_is_bounded_even_for_a_moment(self) -> None:
        for peak, rules in ((500 << 20, []), (600 << 20, ["memory peaked"])):
            samples = [Sample(at, peak if at == 40 else 0, 0) for at in range(60)]
            self.assertEqual([it.rule for it in audit.leaks(History(samples=samples))], rules)


class Schedule(unittest.TestCase):
    def test_the_shortest_run_has_every_kind(self) -> None:
        kinds = {kind for track in schedule.TRACKS + schedule.HEAVY_TRACKS for kind in track}
        for seed in range(100):
            faults = schedule.draw(seed, schedule.SHORTEST_RUN)
            self.assertEqual(faults, schedule.draw(seed, schedule.SHORTEST_RUN))
            self.assertEqual({(it.part, it.kind) for it in faults}, kinds)

    def test_one_replica_lives_through_the_second_half(self) -> None:
        for seed in range(100):
            for it in filter(judge.is_downtime, schedule.draw(seed, 600)):
                self.assertTrue(it.replica != schedule.spared(seed) or it.start < 300)
