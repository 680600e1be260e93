"""One-line methods that the standard library calls over a million times."""

from __future__ import annotations

import random


class Version:
    def __init__(self, major: int, minor: int) -> None:
        self.major = major
        self.minor = minor

    def __lt__(self, other: Version) -> bool:
        return (self.major, self.minor) < (other.major, other.minor)

    def label(self) -> str:
        return f"{self.major}.{self.minor}"


def work(versions: list[Version]) -> list[str]:
    return list(map(Version.label, sorted(versions)))[::1000]


def setup() -> tuple[list[Version]]:
    draw = random.Random(2).randrange
    return ([Version(draw(300), draw(300)) for _ in range(80_000)],)
