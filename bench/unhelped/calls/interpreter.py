"""A stack machine that dispatches each instruction to a method."""


class Machine:
    def __init__(self) -> None:
        self.stack = [1]

    def push(self, number: int) -> None:
        self.stack.append(number)

    def add(self, _: int) -> None:
        self.stack.append(self.stack.pop() + self.stack.pop())

    def multiply(self, modulus: int) -> None:
        self.stack.append(self.stack.pop() * self.stack.pop() % modulus)

    def run(self, code: list[tuple[str, int]]) -> None:
        for name, operand in code:
            getattr(self, name)(operand)


def work(code: list[tuple[str, int]], rounds: int) -> list[int]:
    machine = Machine()
    for _ in range(rounds):
        machine.run(code)
    return machine.stack


def setup() -> tuple[list[tuple[str, int]], int]:
    return [("push", 7), ("multiply", 1_000_003), ("push", 11), ("add", 0)] * 5, 90_000
