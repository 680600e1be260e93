"""Bodies of work-groups, with and without races and faults, over small whole numbers."""

import textwrap

ARRAYS = ["p", "p", "q", "q", "own", "mine"]


def group_program(draw):
    m = draw.choice([6, 8, 16, 36, 64])
    make = ["np.zeros({}, int)", "np.full({}, 3)", "np.ones({}, np.int32)", "[1] * {}"]
    lines = [f"{name} = {draw.choice(make).format('m')}" for name in ("p", "q", "own")]
    lines += ["mine = out[g * m : (g + 1) * m]", "u = g"]
    lines += Writer(draw, m).block(draw.randint(2, 6), depth=0)
    lines.append("for t in items(m): mine[t] += p[t] + 2 * q[m - 1 - t] + 3 * own[t] + u")
    body = textwrap.indent("\n".join(lines), " ")
    return f"m, total, top = {m}, 0, -1\nfor g in groups(5):\n{body}\nreturn total, top"


class Writer:
    def __init__(self, draw, m):
        self.draw = draw
        self.m = m

    def block(self, count, depth):
        return [self.statement(depth) for _ in range(count)]

    def nested(self, head, lines):
        return f"{head}\n" + textwrap.indent("\n".join(lines), " ")

    def statement(self, depth):
        draw, choice = self.draw, self.draw.choice
        kind = draw.random()
        if kind < 0.15:
            return self.handover()
        if kind < 0.5:
            return self.items()
        if kind < 0.7 and depth < 2:
            k = f"k{depth}"
            body = self.block(draw.randint(1, 3), depth + 1)
            match draw.randrange(4):
                case 0:
                    return self.nested(f"if {self.value('u')} % 3:", body)
                case 1:
                    stop = [f"if {self.value(k)} % 4 == 0: {choice(['break', 'continue'])}"]
                    return self.nested(f"for {k} in range(keys[g] % 4):", stop + body)
                case 2:
                    return self.nested(f"for {k} in range(2):", body)
            start = choice(["4", f"int({self.value('u')}) % 5"])
            return f"{k} = {start}\n" + self.nested(f"while {k}:", [*body, f"{k} //= 2"])
        array, value = choice(["p", "q", "mine"]), self.value("u")
        return choice(
            [
                f"u = int({value}) % m",
                f"{array}[{self.index('u')}] = {value} % 50",
                f"for j in range(m): {array}[j] = {self.value('j')} % 50",
                f"for j in range(1, m): {array}[j] = ({array}[j - 1] + {array}[j]) % 50",
                f"u = int(sum({array})) % m",
                f"total += int({value})",
                f"counts[g] += {value} % 5",
            ]
        )

    def items(self):
        draw = self.draw
        body = [self.effect() for _ in range(draw.randint(1, 2))]
        if draw.random() < 0.3:
            test = draw.choice(["t < u", "t % 2 == 0", "t == 0", f"{self.value('t')} % 2"])
            body = [self.nested(f"if {test}:", body)]
        if draw.random() < 0.2:
            inner = self.nested("for x in items(m // 2):", ["t = y * (m // 2) + x", *body])
            return self.nested("for y in items(2):", [inner])
        span = draw.choice(["m", "m", "m", "m // 2", "u", "1, m, 2", "m - 1, -1, -1"])
        return self.nested(f"for t in items({span}):", body)

    def handover(self):
        """A loop over items that carries `v`, and perhaps `w`."""
        draw, term = self.draw, self.value("t")
        step = draw.choice(
            [
                f"v += {term}",
                f"v -= {term} * 0.5",
                f"v ^= {term}",
                f"v = max(v, {term})",
                f"v = min({term} / 2, v)",
                f"if {term} % 3: v += 1",
                f"if {term} % 3: v += a[t]",
                f"if {term} % 5 == 0: v = t",
                f"x = {term}\nif x > v: v, w = x, t",
                f"x = {term}\nif x <= v: v, w = x, t",
            ]
        )
        rest = draw.choice(["pass", "pass", "mine[t] = v", "own[t] = int(v) % 50", self.effect()])
        body = draw.sample([step, rest], 2)
        span = draw.choice(["m", "m", "u", "1, m, 2", "m - 1, -1, -1", "keys[g] % 3, m"])
        loop = self.nested(f"for t in items({span}):", body)
        if draw.random() < 0.2:
            inner = self.nested("for z in items(m // 2):", ["t = y * (m // 2) + z", *body])
            loop = self.nested("for y in items(2):", [inner])
        start = draw.choice(["0", "u", "3"] + ["0.0", "a[g]"] * ("^" not in step))
        return f"v, w = {start}, 0\n{loop}\nu = int(2 * v + w) % m"

    def effect(self):
        draw, value = self.draw, f"int({self.value('t')} + {self.value('t')}) % 50"
        array = draw.choice(ARRAYS)
        index = "t" if array == "own" or draw.random() < 0.7 else self.index("t")
        rare = [
            f"total += {value}",
            f"top = max(top, {value})",
            f"counts[keys[t]] += {value}",
            f"assert g < 3 or {value} != 7",
        ]
        usual = f"{array}[{index}] {draw.choice(['=', '=', '+='])} {value}"
        return draw.choice(rare) if draw.random() < 0.2 else usual

    def index(self, t):
        return self.draw.choice(
            [
                t,
                t,
                f"m - 1 - {t}",
                f"({t} + 1) % m",
                f"{t} ^ 1",
                f"{t} // 2",
                "u",
                "0",
                "keys[g] % m",
            ]
        )

    def value(self, t):
        array = self.draw.choice([*ARRAYS, "keys", "keys"])
        if array == "own":
            return "own[t]" if t == "t" else "g"
        return f"int({array}[{self.index(t)}])"
