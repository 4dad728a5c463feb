"""Links of every kind, made through LinkCtrl's API."""

import datetime
import subprocess
import time
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from peer import Api

SITE = "https://www.example.com"
DEFAULT_DOMAIN = "00000000-0000-4000-8000-0000000000d1"
PASSWORD = "open-sesame-123"

CONDITIONS: list[dict[str, Any]] = [
    {"country": ["GB", "UK"], "city": ["london"]},
    {"region": ["WA"]},
    {"country": ["se"]},
    {"language": ["de", "fr"], "device": ["mobile", "tablet"]},
    {"language": ["pt-BR"]},
    {"os": ["iOS", "Plan 9"], "browser": ["Safari"]},
    {"browser": ["Edge"]},
    {"referrer": ["news.example"]},
    {"query": {"ref": []}, "utm": {"source": ["News"]}},
    {"query": {"a": ["1", "x y"]}},
    {"device": ["bot"]},
    {"time": {"from": "22:00", "to": "06:00", "tz": "Asia/Tokyo"}, "os": ["Windows"]},
    {"time": {"days": ["mon", "wed", "fri", "sun"]}, "os": ["Android"]},
]

KINDS: dict[str, dict[str, Any]] = {
    "plain": {},
    "query": {"url": f"{SITE}/q?z=1&flag#top", "forward_query": True},
    "path": {"url": f"{SITE}/d/?x=1#f", "forward_path": True},
    "both": {"forward_path": True, "forward_query": True},
    "odd": {"url": f"{SITE}/caf%C3%A9/a%2Fb?z=1;y=2", "forward_query": True, "forward_path": True},
    "expired": {},
    "archived": {},
    "deleted": {},
    "nobots": {},
    "rules": {"forward_query": True, "forward_path": True},
    "weighted": {},
    "fallback": {},
    "sequential": {},
    "signed": {"require_signature": True, "forward_query": True},
    "password": {"password": PASSWORD, "forward_path": True},
    "limited": {"max_clicks": 20},
    "once": {"one_time": True},
    "custom": {"forward_query": True},
}
# LinkCtrl and hopd share a link's counters, so for these kinds each gets a link of its own.
COUNTED = ("sequential", "limited", "once")


@dataclass
class Links:
    prefix: str
    custom_host: str
    signature: str = ""
    ids: dict[str, str] = field(default_factory=dict)

    def alias(self, kind: str, tier: int) -> str:
        return f"{self.prefix}-{kind}{tier if kind in COUNTED else ''}"


def create(api: Api, database_url: str) -> Links:
    prefix = f"t{time.time_ns() // 10**9 % 10**6}"
    links = Links(prefix, f"{prefix}.example.org")
    domain = api.call("POST", "/domains", {"hostname": links.custom_host})["id"]
    # SQL stands in for DNS verification. The API call that follows makes LinkCtrl announce the
    # host.
    verify = f"UPDATE domains SET verified_at = now() WHERE id = '{domain}'"
    subprocess.run(["psql", "-Xq", database_url, "-c", verify], check=True)
    api.call("PUT", f"/domains/{domain}/root-redirect", {"root_redirect_url": f"{SITE}/home"})

    for kind, fields in KINDS.items():
        for alias in {links.alias(kind, tier) for tier in (0, 1)}:
            link = {"alias": alias, "url": f"{SITE}/{kind}", **fields}
            link["domain_id"] = domain if kind == "custom" else DEFAULT_DOMAIN
            if kind == "expired":
                link["expires_at"] = (
                    datetime.datetime.now(datetime.UTC) + datetime.timedelta(seconds=2)
                ).isoformat()
            links.ids[alias] = api.call("POST", "/links", link)["id"]
            shape(api, kind, f"/links/{links.ids[alias]}", links)
    time.sleep(2)
    return links


def shape(api: Api, kind: str, path: str, links: Links) -> None:
    if kind == "archived":
        api.call("POST", f"{path}/archive")
    if kind == "deleted":
        api.call("DELETE", path)
    if kind == "nobots":
        api.call("PATCH", path, {"bot_blocking": "on"})
    if kind == "signed":
        links.signature = urlsplit(api.call("POST", f"{path}/sign", {})["url"]).query
    if kind in ("rules", "fallback"):
        for n, conditions in enumerate(CONDITIONS if kind == "rules" else CONDITIONS[:3]):
            rule = {"url": f"{SITE}/rule{n}", "conditions": conditions, "priority": 1 + n % 3}
            api.call("POST", f"{path}/rules", rule)
    if kind in ("weighted", "sequential", "fallback"):
        for n in range(1 if kind == "fallback" else 3):
            api.call(
                "POST", f"{path}/split", {"kind": kind, "url": f"{SITE}/{kind}{n}", "weight": 1 + n}
            )
