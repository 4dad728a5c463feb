"""Generates the faults from a seed, in rounds that each contain every kind of fault once."""

import random
from dataclasses import replace

from history import REPLICAS, RESTORES, Fault, Kind, Part

WARM_UP = 5.0
CALM = 6.0
SHORTEST_RUN = 60
ROUND = SHORTEST_RUN - WARM_UP - CALM

ANYWHERE = (Kind.KILL, Kind.FREEZE, Kind.CUT, Kind.RESET)
WITHOUT_WRITES = (Kind.READ_ONLY, Kind.PROMOTION)
PRESSURES = (Kind.UNREAD_LOG, Kind.OPEN_TRANSACTION, Kind.ADMIN_CALLS, Kind.HOSTILE_PATHS)
# Each track is scheduled independently. Redis faults and pressure must not change any answer, so
# they have tracks of their own and overlap the other faults freely.
TRACKS = (
    [(Part.REDIS, kind) for kind in ANYWHERE],
    [(Part.POSTGRES, kind) for kind in (*ANYWHERE, Kind.SEVER)]
    + [(Part.REPLICA, kind) for kind in (*ANYWHERE, Kind.STOP)],
    [(Part.PRESSURE, kind) for kind in PRESSURES],
)
# These have a random generator of their own, so that changing them leaves the rest of a seed's run.
HEAVY_TRACKS = (
    [(Part.POSTGRES, kind) for kind in (*RESTORES, *WITHOUT_WRITES)],
    [(Part.PRESSURE, Kind.LARGEST_INPUTS)],
)
# These faults must outlast the 3 s lease. Otherwise a replica that kept trusting its cache on a
# silent connection would pass.
LONG = {(Part.POSTGRES, Kind.SEVER), (Part.REPLICA, Kind.FREEZE)}
LONG |= {(Part.POSTGRES, kind) for kind in WITHOUT_WRITES}
LONG |= {(Part.PRESSURE, kind) for kind in (*PRESSURES, Kind.LARGEST_INPUTS)}


def spared(seed: int) -> str:
    """The replica that is not restarted in the second half, so that a leak has time to show."""
    return REPLICAS[seed % len(REPLICAS)]


def draw(seed: int, seconds: float) -> list[Fault]:
    rng, heavy_rng = random.Random(seed), random.Random(f"{seed} heavy")
    rounds = int((seconds - WARM_UP - CALM) // ROUND)
    length = (seconds - WARM_UP - CALM) / rounds
    faults = []
    for begin in (WARM_UP + n * length for n in range(rounds)):
        mortal = [it for it in REPLICAS if it != spared(seed) or begin + length < seconds / 2]
        for track in TRACKS:
            faults += lay_out(rng, rng.sample(track, len(track)), mortal, begin, length)
        for track in HEAVY_TRACKS:
            kinds = heavy_rng.sample(track, len(track))
            faults += lay_out(heavy_rng, kinds, mortal, begin, length)
    # Cut Redis whenever Postgres is severed. Otherwise Redis would forward the edits that the other
    # replicas hear, and hide a lease that never expires.
    faults += [
        replace(it, part=Part.REDIS, kind=Kind.CUT) for it in faults if it.kind is Kind.SEVER
    ]
    return sorted(faults, key=lambda fault: fault.start)


def lay_out(
    rng: random.Random,
    kinds: list[tuple[Part, Kind]],
    mortal: list[str],
    begin: float,
    length: float,
) -> list[Fault]:
    slot = length / len(kinds)
    faults: list[Fault] = []
    for n, (part, kind) in enumerate(kinds):
        lasts = rng.uniform(4.2, 4.8) if (part, kind) in LONG else rng.uniform(0.5, 4)
        start = begin + n * slot + rng.uniform(0, slot - lasts)
        if faults and rng.random() < 0.3:
            start = rng.uniform(faults[-1].start, faults[-1].end)
        faults.append(Fault(part, kind, victim(rng, part, kind, mortal), start, start + lasts))
    return faults


def victim(rng: random.Random, part: Part, kind: Kind, mortal: list[str]) -> str | None:
    felt_by_all = (Kind.KILL, Kind.FREEZE, Kind.OPEN_TRANSACTION, *RESTORES, *WITHOUT_WRITES)
    if part is not Part.REPLICA and kind in felt_by_all:
        return None
    return rng.choice(mortal if kind in (Kind.KILL, Kind.STOP) else REPLICAS)
