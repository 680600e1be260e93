"""A short loop that reads a few entries of two large nested lists."""

Table = list[list[float]]


def route_cost(lengths: Table, tolls: Table, stops: list[int]) -> float:
    cost = 0.0
    for k in range(len(stops) - 1):
        cost += lengths[stops[k]][stops[k + 1]] + tolls[stops[k]][stops[k + 1]]
    return cost


def work(lengths: Table, tolls: Table, routes: list[list[int]]) -> list[int]:
    return min(routes, key=lambda stops: route_cost(lengths, tolls, stops))


def setup() -> tuple[Table, Table, list[list[int]]]:
    n = 500
    lengths = [[float(abs(i - j)) for j in range(n)] for i in range(n)]
    tolls = [[(i * j) % 7 * 0.5 for j in range(n)] for i in range(n)]
    routes = [[(k * step * step + k) % n for step in range(40)] for k in range(1, 400)]
    return lengths, tolls, routes * 45
