"""Threads that take small tasks from a queue, and add up under a lock."""

from __future__ import annotations

import queue
import threading


def digit_sum(number: int) -> int:
    total = 0
    while number:
        total += number % 10
        number //= 10
    return total


def serve(tasks: queue.SimpleQueue[int], lock: threading.Lock, counts: dict[int, int]) -> None:
    while (number := tasks.get()) >= 0:
        key = digit_sum(number)
        with lock:
            counts[key] = counts.get(key, 0) + 1


def work(n: int) -> list[tuple[int, int]]:
    tasks, lock, counts = queue.SimpleQueue[int](), threading.Lock(), dict[int, int]()
    for number in [*range(n), -1, -1, -1]:
        tasks.put(number)
    threads = [threading.Thread(target=serve, args=(tasks, lock, counts)) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return sorted(counts.items())


def setup() -> tuple[int]:
    return (300_000,)
