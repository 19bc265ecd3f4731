"""Seeded messages for the topic and transfer timings."""

import datetime
import json
import random
from collections.abc import Callable
from pathlib import Path

MESSAGES = 1_000_000
LINE_BYTES = 200

WORDS = [
    "alder",
    "birch",
    "cedar",
    "delta",
    "ember",
    "fjord",
    "grove",
    "heath",
    "inlet",
    "jetty",
    "knoll",
    "larch",
    "marsh",
    "north",
    "oxbow",
    "pond",
    "quay",
]
COUNTRIES = ["NO", "SE", "FI", "DK", "DE", "FR", "ES", "PT", "IT", "PL", "US", "CA", "BR", "JP", "IN", "AU"]
AGENTS = [
    f"Mozilla/5.0 ({system}) {browser}/{version}.0"
    for system in ("X11; Linux x86_64", "Windows NT 10.0; Win64; x64", "iPhone; CPU iPhone OS 17_5 like Mac OS X")
    for browser in ("Firefox", "Chrome", "Safari")
    for version in range(110, 130)
]
START = datetime.datetime(2031, 5, 6, tzinfo=datetime.UTC)


def event(number: int, draw: random.Random, key: int) -> str:
    """A JSON object of nine typed fields, filled out to the usual length."""
    fields = {
        "id": key,
        "at": f"{START + datetime.timedelta(seconds=number // 20):%Y-%m-%dT%H:%M:%SZ}",
        "user": draw.randrange(200_000),
        "kind": draw.choice(WORDS),
        "country": draw.choice(COUNTRIES),
        "amount": draw.randrange(10**6) / 100,
        "items": draw.randrange(1, 50),
        "paid": draw.random() < 0.7,
        "note": "",
    }
    room = LINE_BYTES - 1 - len(json.dumps(fields, separators=(",", ":")))
    fields["note"] = " ".join(draw.choices(WORDS, k=room // 4))[:room]
    return json.dumps(fields, separators=(",", ":"))


def request(number: int, draw: random.Random) -> str:
    """A line of nginx's combined log format."""
    address = f"198.51.{draw.randrange(256)}.{draw.randrange(256)}"
    at = f"{START + datetime.timedelta(seconds=number // 20):%d/%b/%Y:%H:%M:%S} +0000"
    path = f"/{'/'.join(draw.choices(WORDS, k=draw.randrange(1, 4)))}?page={draw.randrange(500)}"
    asked = f"{draw.choice(['GET', 'GET', 'GET', 'POST'])} {path} HTTP/1.1"
    answer = f"{draw.choice([200, 200, 200, 304, 404, 500])} {draw.randrange(100_000)}"
    return f'{address} - - [{at}] "{asked}" {answer} "https://example.org/{draw.choice(WORDS)}" "{draw.choice(AGENTS)}"'


KINDS: dict[str, Callable[[int, random.Random], str]] = {
    "events": lambda number, draw: event(number, draw, key=number),
    # A multiplier that is odd visits each 32-bit key once.
    "scattered": lambda number, draw: event(number, draw, key=number * 2654435761 % 2**32),
    "requests": request,
}


def lines(folder: Path, kind: str) -> Path:
    """The file of that kind's lines, made once, and now in the page cache."""
    path = folder / f"inputs/{kind}.lines"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        draw = random.Random(kind)
        path.write_text("".join(f"{KINDS[kind](number, draw)}\n" for number in range(MESSAGES)))
    path.read_bytes()
    return path
