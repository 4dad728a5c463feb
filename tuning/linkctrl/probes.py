"""Generated requests, and which of the documented differences explains a disagreement."""

import random
import re
from collections.abc import Sequence
from urllib.parse import parse_qsl, unquote, urlsplit

from links import KINDS, PASSWORD, Links
from peer import BROWSER, Answer, Visit

BOTS = [
    "",
    "curl/8.5.0",
    "Mozilla/5.0 (compatible; Googlebot/2.1; +http://www.google.com/bot.html)",
]
PEOPLE = [
    BROWSER,
    "Mozilla/5.0 (iPhone; CPU iPhone OS 17_5 like Mac OS X) AppleWebKit/605.1.15 (KHTML, like Gecko) Version/17.5 Mobile/15E148 Safari/604.1",
    "Mozilla/5.0 (Linux; Android 14; SM-X710) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/126.0.0.0 Safari/537.36",
    "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/126.0.0.0 Safari/537.36 Edg/126.0.0.0",
]
HEADERS = {
    "User-Agent": BOTS + PEOPLE * 3,
    "Accept-Language": ["", "en-US,en;q=0.9", "de-CH;q=0.1, en", "FR", "pt-BR", "pt"],
    "Referer": [
        "",
        "https://news.example/a",
        "http://u@NEWS.example:80/",
        "https://www.news.example/",
    ],
    # The first three are in MaxMind's test database.
    "X-Forwarded-For": [
        "81.2.69.142",
        "216.160.83.56",
        "89.160.20.112",
        "203.0.113.7",
        "2001:db8::1",
        "unknown",
    ],
}
SPELLINGS = [
    "%20{}",
    "{}%09",
    "{}.",
    "{}%zz",
    "{}%",
    "-{}",
    "/{}",
    "./{}",
    "x/../{}",
    "{}%2F",
    "{}é",
]
RESTS = [
    "/",
    "/a",
    "/a/b/",
    "/a%2Fb",
    "/a%2fb|c",
    "/%2e%2E",
    "/a/../b",
    "//a",
    "/%41/./é|",
    "/a;b=c",
    "/a\\b",
    "/é",
    "/%zz",
    "/a" * 64,
    "/a" * 65,
    "/" + "a" * 4097,
]
PIECES = [
    "a=1",
    "a=x+y",
    "b=%20",
    "z=9",
    "flag",
    "ref",
    "utm_source=news",
    "sig=x",
    "exp=1",
    "b=1;c=2",
    "c=%zz",
    "src=qr",
    "",
    "k=é",
]
OTHER_PATHS = [
    "/healthz",
    "/readyz",
    "/robots.txt",
    "/ab",
    "/" + "a" * 65,
    "/no-such-link",
    "/no-such-link/a",
    "/tls-check",
    "/tls-check?domain=HOST",
    "/tls-check?domain=other.example",
]


def generate(seed: int, links: Links, tier: int) -> tuple[str, Visit]:
    """Generates a request. A seed gives both servers the same one, except for COUNTED aliases."""
    rng = random.Random(seed)

    def sometimes(chance: float, choices: Sequence[str], usual: str = "") -> str:
        return rng.choice(choices) if rng.random() < chance else usual

    kind = rng.choice([*KINDS, "rules", "rules", "rules", "other", "root"])
    alias = sometimes(0.1, SPELLINGS, "{}").format(links.alias(kind, tier))
    path = "/" + sometimes(0.1, [alias.upper()], alias) + sometimes(0.3, RESTS)
    pieces = rng.choices(PIECES, k=rng.choice([0, 0, 1, 2, 4]))
    if kind == "signed" and rng.random() < 0.7:
        pieces.insert(rng.randint(0, len(pieces)), links.signature)
    target = path + ("?" + "&".join(pieces) if pieces else "")
    if kind == "other":
        target = rng.choice(OTHER_PATHS).replace("HOST", links.custom_host.upper())
    if kind == "root":
        target = "/?" + "&".join(pieces)

    headers = {name: rng.choice(values) for name, values in HEADERS.items()}
    if kind in ("custom", "root") or rng.random() < 0.03:
        headers["Host"] = links.custom_host + sometimes(0.3, [".", ":8443"])
    method = sometimes(0.2, ["HEAD", "HEAD", "POST", "PUT", "OPTIONS"], "GET")
    body = ""
    if kind == "password" and rng.random() < 0.2:
        method, body = "POST", "password=" + rng.choice([PASSWORD, "wrong"])
    return kind, Visit(target, method, headers, body)


def is_preview(visit: Visit) -> bool:
    return visit.method in ("HEAD", "POST") or visit.headers["User-Agent"] in BOTS


def explain(kind: str, visit: Visit, theirs: Answer, ours: Answer) -> str | None:
    """Names the cause of a disagreement: a difference listed in docs/linkctrl.md, or chance.

    Returns None if neither explains it.
    """
    statuses, (path, _, query) = (theirs[0], ours[0]), visit.target.partition("?")
    if kind in ("limited", "once") and is_preview(visit) and ours[0] in (200, 303, 410):
        return "a preview of a link with a click limit"
    if kind == "password" and visit.method == "POST" and theirs[0] == 405 and path.count("/") > 1:
        return "a form below a forwarded path"
    if statuses[0] != statuses[1] or not theirs[1] or not ours[1]:
        return None
    if kind == "weighted" and theirs[1][:-1] == ours[1][:-1]:
        return "a weighted split's chance"
    if "/rule4" in ours[1] and visit.headers["Accept-Language"] == "pt-BR":
        return "a language with a region"
    drops_query = re.search(";|%zz", query) is not None
    if meaning(theirs[1], drops_query) == meaning(ours[1], drops_query):
        return "forwarding as sent"
    return None


def meaning(location: str, without_query: bool) -> object:
    url = urlsplit(location.encode("latin-1").decode())
    pairs = sorted(parse_qsl(url.query, keep_blank_values=True), key=lambda pair: pair[0])
    return url.netloc, unquote(url.path), without_query or pairs, url.fragment
