"""Millions of recursive calls, and no loop."""


def fib(n: int) -> int:
    return n if n < 2 else fib(n - 1) + fib(n - 2)


def work(n: int) -> int:
    return fib(n)


def setup() -> tuple[int]:
    return (32,)
