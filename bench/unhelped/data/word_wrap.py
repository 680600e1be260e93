"""Text, cut into words and filled into lines."""

import random


def wrap(paragraph: str, width: int) -> list[str]:
    lines, line = [], ""
    for word in paragraph.split():
        if len(line) + len(word) >= width:
            lines.append(line.rstrip())
            line = ""
        line += word.capitalize() + " "
    return [*lines, line]


def work(paragraphs: list[str]) -> int:
    count = 0
    for paragraph in paragraphs:
        count += len(wrap(paragraph, 60))
    return count


def setup() -> tuple[list[str]]:
    choices, words = random.Random(3).choices, ["a", "loop", "of", "plain", "unhurried", "words"]
    return ([" ".join(choices(words, k=80)) for _ in range(100)] * 200,)
