"""Generates random links, and writes them in the format of each server and load generator."""

import random
from collections.abc import Sequence
from pathlib import Path

from harness import TARGET

ALPHABET = b"023456789abcdefghjkmnpqrstuvwxyz"
ALIAS_LEN = 7
# nginx's time to load a map grows with the square of its size, to many minutes for ten million.
MOST_IN_ONE_MAP = 1_000_000


def random_aliases(count: int) -> list[str]:
    rng = random.Random(1)
    found: dict[str, None] = {}
    while missing := count - len(found):
        text = rng.randbytes(missing * ALIAS_LEN).translate(ALPHABET * 8).decode()
        found |= dict.fromkeys(text[at : at + ALIAS_LEN] for at in range(0, len(text), ALIAS_LEN))
    return list(found)


def write_aliases(file: Path, aliases: Sequence[str]) -> Path:
    file.write_text("\n".join(aliases) + "\n")
    return file


def write_rows(file: Path, aliases: Sequence[str], row: str, header: str = "") -> Path:
    """Writes `row` once for each alias, with the alias in place of both of its asterisks."""
    before, between, after = row.split("*")
    with file.open("w") as out:
        out.write(header)
        for at in range(0, len(aliases), 10_000):
            some = aliases[at : at + 10_000]
            out.write("".join([f"{before}{alias}{between}{alias}{after}" for alias in some]))
    return file


def write_csv(file: Path, aliases: Sequence[str]) -> Path:
    return write_rows(file, aliases, f"*,{TARGET}*\n", "source,target\n")


def nginx_site(work: Path, aliases: Sequence[str], directives: str = "") -> str:
    """Writes nginx's map, split by first letter if it is too large. Returns the `http` block."""
    by_prefix = {"": aliases}
    if len(aliases) > MOST_IN_ONE_MAP:
        by_letter: dict[str, list[str]] = {chr(letter): [] for letter in ALPHABET}
        for alias in aliases:
            by_letter[alias[0]].append(alias)
        by_prefix = dict(by_letter)
    maps = locations = ""
    for prefix, some in by_prefix.items():
        file = write_rows(work / f"nginx{prefix}.map", some, f"/* {TARGET}*;\n")
        maps += f'map $uri $target{prefix} {{ default ""; include {file}; }}\n'
        locations += f"""location /{prefix} {{
            if ($target{prefix} = "") {{ return 404; }}
            add_header Cache-Control "private, no-store"; {directives}
            return 302 $target{prefix};
        }}"""
    return f"""server_tokens off; client_header_buffer_size 8k;
        map_hash_max_size {3 * max(map(len, by_prefix.values()))}; map_hash_bucket_size 256;
        {maps} server {{ listen 127.0.0.1:PORT backlog=4096; {locations} }}"""


def nginx_events(connections: int = 64) -> str:
    # nginx closes idle connections once less than a sixteenth of worker_connections is free.
    return f"worker_connections {max(4096, connections * 9 // 8)}; multi_accept on;"
