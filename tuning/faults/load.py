"""The links, the visitors who ask for them and the editor who changes them."""

import asyncio
import itertools
import random
import time

import clients
import protocols
from history import HELD, REWOUND, Answer, Edit, History, Link
from servers import Postgres, Replica

PLAIN = [f"plain-{n}" for n in range(300)]
EDITED = [f"edited-{n}" for n in range(24)]
# More than 100 keys in a statement are announced without their names.
BULK = [f"bulk-{n}" for n in range(110)]
LIMITED_LINKS_A_SECOND = 2
PASSWORD = "password"
# Argon2's own test vector, which is cheap enough to check many times a second.
HASH = "$argon2id$v=19$m=256,t=2,p=1$c29tZXNhbHQ$nf65EOgLrQMR/uIPnA4rEsF5h7TKyQwu9U1bMCHGi/4"
# A link with a limit redirects only browsers.
BROWSER = "Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0"

# Each replica's visitors: the version of HTTP that each uses, and whether it keeps its connection.
VISITORS = [(version, keeps) for version in (1, 2, 3) for keeps in (False, True, True, True)]
PAUSE = 0.08
GIVE_UP = 20


def target(alias: str, version: int = 0) -> str:
    return f"https://target.example/{alias}/{version}"


def literal(value: str | int | None) -> str:
    return "NULL" if value is None else f"'{value}'"


class Load:
    def __init__(self, seed: int, seconds: int, postgres: Postgres, history: History):
        self.seed, self.postgres, self.history = seed, postgres, history
        self.limited = [f"limited-{n}" for n in range(seconds * LIMITED_LINKS_A_SECOND)]
        self.ids = itertools.count()
        self.began = time.monotonic()
        self.is_over = False

    async def create_links(self) -> None:
        links = self.history.links
        links |= {alias: Link(target(alias)) for alias in (*PLAIN, *EDITED, *BULK, REWOUND)}
        for alias, limit in zip(self.limited, itertools.cycle((1, 5))):
            links[alias] = Link(target(alias), limit=limit)
        links[HELD] = Link(target(HELD), limit=10**9)
        links["locked"] = Link(target("locked"), password=PASSWORD)
        rows = ", ".join(
            f"('{alias}', '{link.target}', {link.limit == 1},"
            f" {literal(None if link.limit == 1 else link.limit)},"
            f" {literal(link.password and HASH)})"
            for alias, link in links.items()
        )
        columns = "alias, primary_url, one_time, max_clicks, password_hash"
        start = time.monotonic()
        await clients.sql(self.postgres.port, f"INSERT INTO links ({columns}) VALUES {rows}")
        created: dict[str, str | None] = {alias: link.target for alias, link in links.items()}
        self.history.edits.append(Edit(created, start, time.monotonic(), is_bulk=True))

    async def run(self, replicas: list[Replica]) -> None:
        self.began = time.monotonic()
        async with asyncio.TaskGroup() as group:
            group.create_task(self.edit())
            for replica, (n, habits) in itertools.product(replicas, enumerate(VISITORS)):
                rng = random.Random(f"{self.seed} {replica.name} {n}")
                group.create_task(self.visit(rng, replica, *habits))

    def choose(self, rng: random.Random) -> tuple[str, str | None]:
        """Picks an alias to request, and the password to post to it, if any."""
        # All visitors request the same limited link at once, so they race for its last click.
        turn = int((time.monotonic() - self.began) * LIMITED_LINKS_A_SECOND)
        weights = {
            rng.choice(PLAIN[:10]): 20,
            rng.choice(PLAIN[10:]): 15,
            rng.choice(EDITED): 35,
            rng.choice(BULK): 8,
            f"unknown-{rng.randrange(10)}": 4,
            f"unknown-{rng.getrandbits(48):x}": 8,
            self.limited[turn % len(self.limited)]: 8,
            "locked": 2,
            HELD: 2,
            REWOUND: 2,
        }
        [alias] = rng.choices(list(weights), list(weights.values()))
        return alias, rng.choice((None, PASSWORD, "wrong")) if alias == "locked" else None

    async def visit(
        self, rng: random.Random, replica: Replica, version: int, keeps_alive: bool
    ) -> None:
        connection, connected, ports = None, 0.0, (replica.port, replica.secure_port)
        while not self.is_over:
            await asyncio.sleep(rng.uniform(0, 2 * PAUSE))
            number, (alias, password) = next(self.ids), self.choose(rng)
            sent, headers = time.monotonic(), dict[str, str]()
            try:
                async with asyncio.timeout(GIVE_UP):
                    if connection is None:
                        connected = sent
                        connection = await protocols.connect(version, *ports)
                    status, headers = await connection.exchange(request(number, alias, password))
                detail = headers.get("location", "")
            except clients.BROKEN as error:
                status, detail = None, repr(error)
            times = connected, sent, time.monotonic()
            answer = Answer(number, replica.name, alias, password, *times, status, detail, version)
            self.history.answers.append(answer)
            is_reusable = keeps_alive and status and headers.get("connection") != "close"
            if connection and (self.is_over or not is_reusable):
                connection.close()
                connection = None

    async def edit(self) -> None:
        """Edits links one statement at a time, retrying each, so that the commit order is known."""
        rng, session = random.Random(f"{self.seed} editor"), clients.Session(self.postgres.port)
        next_bulk = self.began + rng.uniform(5, 25)
        for version in itertools.count(1):
            await asyncio.sleep(rng.uniform(0, 0.25))
            if self.is_over:
                return session.close()
            if is_bulk := time.monotonic() > next_bulk:
                next_bulk = time.monotonic() + rng.uniform(10, 25)
            deletes = not is_bulk and rng.random() < 0.25
            aliases = BULK if is_bulk else [rng.choice(EDITED)]
            targets = {alias: None if deletes else target(alias, version) for alias in aliases}
            async with self.postgres.schema_lock:
                if session.port != self.postgres.port:
                    session.close()
                    session.port = self.postgres.port
                start = time.monotonic()
                while True:
                    try:
                        await session.run(statement(targets))
                        break
                    except clients.BROKEN:
                        await asyncio.sleep(0.05)
            self.history.edits.append(Edit(targets, start, time.monotonic(), is_bulk))

    async def read_counts(self) -> None:
        async def rows(query: str) -> list[list[str]]:
            return await clients.sql(self.postgres.port, query)

        clicks = await rows("SELECT split_part(referrer_host, '.', 1), link_id FROM click_events")
        totals = await rows("SELECT link_id, click_count + bot_count FROM link_click_totals")
        spent = await rows("SELECT alias, consumed FROM link_click_budget JOIN links ON id=link_id")
        self.history.clicks = [(int(number), link) for number, link in clicks]
        self.history.totals = {link: int(count) for link, count in totals}
        self.history.consumed = {alias: int(count) for alias, count in spent}


def request(number: int, alias: str, password: str | None) -> protocols.Request:
    # The referrer's host is stored with the click, which ties each row to its request.
    headers = {"user-agent": BROWSER, "referer": f"https://{number}.example/"}
    if password is None:
        return protocols.Request("GET", f"/{alias}", headers)
    form = f"password={password}"
    headers["content-type"] = "application/x-www-form-urlencoded"
    headers["content-length"] = str(len(form))
    return protocols.Request("POST", f"/{alias}", headers, form)


def statement(targets: dict[str, str | None]) -> str:
    if None in targets.values():
        return f"DELETE FROM links WHERE alias IN ({', '.join(map(literal, targets))})"
    rows = ", ".join(f"('{alias}', '{url}')" for alias, url in targets.items())
    return (
        f"INSERT INTO links (alias, primary_url) VALUES {rows}"
        " ON CONFLICT (domain_id, lookup_key) DO UPDATE SET primary_url = excluded.primary_url"
    )
