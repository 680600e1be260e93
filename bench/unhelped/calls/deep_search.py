"""A depth-first search that recurses some hundreds of frames deep."""


def visit(graph: list[list[int]], node: int, seen: set[int]) -> int:
    seen.add(node)
    depth = 0
    for neighbour in graph[node]:
        if neighbour not in seen:
            depth = max(depth, visit(graph, neighbour, seen))
    return depth + 1


def work(graph: list[list[int]], rounds: int) -> int:
    return sum(visit(graph, start % len(graph), set()) for start in range(rounds))


def setup() -> tuple[list[list[int]], int]:
    n = 700
    return [[(k + 1) % n, (k * 7 + 3) % n, (k * 13 + 5) % n] for k in range(n)], 1200
