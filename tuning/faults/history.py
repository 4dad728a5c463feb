"""What a run records. Times are seconds on this process's monotonic clock."""

from dataclasses import dataclass, field
from enum import Enum

# Each replica's round trip to Postgres and Redis.
ROUND_TRIPS = {"a": 0.0, "b": 0.1, "c": 0.3}
REPLICAS = tuple(ROUND_TRIPS)
# The replica whose shared tier is too small for the links.
OVERFULL = "b"
# The one link that an open transaction locks.
HELD = "held"
# The one link that is edited between a dump and its restore, which takes the edit back.
REWOUND = "rewound"


class Kind(Enum):
    KILL = "kill"
    STOP = "stop"
    FREEZE = "freeze"
    CUT = "cut"  # No byte passes, on old connections or new.
    SEVER = "sever"  # Open connections fall silent, but new ones work.
    RESET = "reset"
    PLAIN_RESTORE = "plain restore"  # Into a database that was emptied first.
    CLEAN_RESTORE = "clean restore"  # With pg_restore --clean.
    READ_ONLY = "read-only"
    PROMOTION = "promotion"  # The primary stops, and its standby takes over a little later.
    UNREAD_LOG = "unread log"
    OPEN_TRANSACTION = "open transaction"
    ADMIN_CALLS = "admin calls"
    HOSTILE_PATHS = "hostile paths"
    LARGEST_INPUTS = "largest inputs"
    # Observed, not injected: a busy machine delayed Postgres or the proxies in front of it.
    LAG = "lag"


RESTORES = (Kind.PLAIN_RESTORE, Kind.CLEAN_RESTORE)


class Part(Enum):
    REDIS = "redis"
    POSTGRES = "postgres"
    REPLICA = "replica"
    PRESSURE = "pressure"  # Stress with nothing broken, so it excuses no wrong or late answer.


@dataclass(frozen=True)
class Fault:
    part: Part
    kind: Kind
    replica: str | None  # None if it affects all replicas.
    start: float
    end: float

    @property
    def name(self) -> str:
        return f"{self.part.value} {self.kind.value}"

    def overlaps(self, start: float, end: float) -> bool:
        return self.start <= end and start <= self.end


@dataclass(frozen=True)
class Link:
    """A link as it was before the load began."""

    target: str
    limit: int | None = None
    password: str | None = None


@dataclass(frozen=True)
class Edit:
    """One statement, which committed at some moment from `start` to `end`."""

    targets: dict[str, str | None]  # By alias; None deletes.
    start: float
    end: float
    is_bulk: bool = False
    is_restore: bool = False  # A replica then no longer trusts anything that it has cached.


@dataclass(frozen=True, slots=True)
class CpuWait:
    """How long some threads had been kept waiting for a CPU, in all, at one moment."""

    at: float
    for_edits: float  # Those that an edit passes through on its way to a replica's visitors.
    for_clicks: float  # Those that write its clicks to disk.


@dataclass(frozen=True, slots=True)
class Answer:
    """One request's outcome. hopd decided it at some time between `sent` and `received`."""

    id: int
    replica: str
    alias: str
    password: str | None
    connected: float
    sent: float
    received: float
    status: int | None  # None if the connection failed.
    detail: str  # The Location, or the failure.
    http_version: int = 1

    @property
    def is_redirect(self) -> bool:
        return self.status in (302, 303)


@dataclass(frozen=True)
class Call:
    """A valid call to the API by the tenant."""

    replica: str
    sent: float
    received: float
    status: int | None  # None if the connection failed.
    detail: str


@dataclass(frozen=True)
class Restore:
    at: float
    # What was stored after the dump was taken and before its table was dropped.
    unsaved_clicks: frozenset[int]  # By the answer's id.
    unsaved_consumed: dict[str, int]  # By alias.
    # What the restore complained of, and how the schema differs from the one that was dumped.
    damage: list[str]


@dataclass(frozen=True)
class Sample:
    at: float
    memory: int
    descriptors: int


@dataclass(frozen=True)
class Violation:
    rule: str
    at: float
    detail: str


@dataclass
class History:
    spared: str = REPLICAS[0]
    links: dict[str, Link] = field(default_factory=dict)
    faults: list[Fault] = field(default_factory=list)
    edits: list[Edit] = field(default_factory=list)
    answers: list[Answer] = field(default_factory=list)
    # Only their clicks are judged, since a tenant may slow its own links down.
    tenant_answers: list[Answer] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    restores: list[Restore] = field(default_factory=list)
    samples: list[Sample] = field(default_factory=list)  # Of the spared replica's last process.
    cpu_waits: dict[str, list[CpuWait]] = field(default_factory=dict)  # By replica.
    # For each clean stop: its time, the replica, and the exit status.
    exits: list[tuple[float, str, int]] = field(default_factory=list)
    # For each stop under load: its time, the replica, and how long it kept accepting connections.
    stops: list[tuple[float, str, float]] = field(default_factory=list)
    log: list[tuple[float, str]] = field(default_factory=list)
    # Read from Postgres at the end.
    clicks: list[tuple[int, str]] = field(default_factory=list)  # (answer id, link id)
    totals: dict[str, int] = field(default_factory=dict)  # By the link's id.
    consumed: dict[str, int] = field(default_factory=dict)  # By alias.
