"""Dijkstra's algorithm, with a heap and a dict."""

import heapq
import math
import random

Graph = list[list[tuple[int, float]]]


def distances(graph: Graph, source: int) -> dict[int, float]:
    best, heap = {source: 0.0}, [(0.0, source)]
    while heap:
        distance, node = heapq.heappop(heap)
        if distance > best[node]:
            continue
        for neighbour, length in graph[node]:
            if distance + length < best.get(neighbour, math.inf):
                best[neighbour] = distance + length
                heapq.heappush(heap, (distance + length, neighbour))
    return best


def work(graph: Graph) -> list[float]:
    return [max(distances(graph, source).values()) for source in range(30)]


def setup() -> tuple[Graph]:
    generator, n = random.Random(5), 3000
    return ([[(generator.randrange(n), generator.random()) for _ in range(5)] for _ in range(n)],)
