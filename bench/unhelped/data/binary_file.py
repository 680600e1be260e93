"""Records that are packed into a file, and read one at a time."""

import struct
import tempfile

RECORD = struct.Struct("<id")


def work(n: int) -> float:
    total = 0.0
    with tempfile.TemporaryFile() as file:
        for k in range(n):
            file.write(RECORD.pack(k, k / 8))
        file.seek(0)
        while chunk := file.read(RECORD.size):
            number, weight = RECORD.unpack(chunk)
            total += number % 3 * weight
    return total


def setup() -> tuple[int]:
    return (600_000,)
