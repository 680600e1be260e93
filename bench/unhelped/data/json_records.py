"""Records that are parsed, changed and written again."""

import json


def work(lines: list[str]) -> int:
    length = 0
    for line in lines:
        record = json.loads(line)
        record["total"] = 0.0
        for item in record["items"]:
            record["total"] += item["price"] * item["count"]
        length += len(json.dumps(record))
    return length


def setup() -> tuple[list[str]]:
    orders = (
        {"id": k, "items": [{"price": k * 0.25, "count": n} for n in range(k % 4)]}
        for k in range(500)
    )
    return (list(map(json.dumps, orders)) * 80,)
