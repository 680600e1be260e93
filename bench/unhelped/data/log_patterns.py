"""A regular expression on each line of a log."""

import re

REQUEST = re.compile(r"(?P<user>\w+) (?:GET|POST) (?P<path>\S+) (?P<status>\d{3}) (?P<size>\d+)")


def work(lines: list[str]) -> dict[str, int]:
    sent: dict[str, int] = {}
    for line in lines:
        match = REQUEST.search(line)
        if match and match["status"] == "200":
            sent[match["user"]] = sent.get(match["user"], 0) + int(match["size"])
    return sent


def setup() -> tuple[list[str]]:
    lines = [f"user{k % 37} GET /page/{k} {200 + k % 3 // 2 * 204} {k * 13}" for k in range(1000)]
    return (lines * 300,)
