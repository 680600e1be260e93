"""Rows that are written to a `StringIO` and read back."""

import csv
import io


def work(n: int) -> float:
    stream = io.StringIO()
    writer = csv.writer(stream)
    for k in range(n):
        writer.writerow([k, f"item {k % 100}", k * 0.125])
    stream.seek(0)
    total = 0.0
    for _, _, price in csv.reader(stream):
        total += float(price)
    return total


def setup() -> tuple[int]:
    return (160_000,)
