"""Seeded programs that loop over a frame in one of many ways, read it, and assign to it."""

import random
from typing import NamedTuple

INDEXES = ["plain", "plain", "offset", "falling", "shuffled", "sparse", "floats", "text", "days"]
INDEXES += ["zoned", "repeated", "compound"]
# How the frame is prepared. Some share its memory with `other`, which has to keep or lose it.
SETUPS = [
    "other = None",
    "other = df['a']",
    "other = df['b'].values",
    "other = df.iloc[3:]",
    "df = df[['a', 'b', 'k', 'h']].copy(); other = None",
    "df = df[['a', 'b', 'k', 'h']].astype(float).copy(); other = df.values",
]
# Each binds the label `j`, the position `i`, and perhaps a `row`.
HEADERS = [
    ("for i in range(len(df)):", "j = df.index[i]"),
    ("for i in range(1, df.shape[0]):", "j = df.index[i]; row = df.iloc[i]"),
    ("for i, j in enumerate(df.index):", "row = df.loc[j]"),
    ("for i, (j, x) in enumerate(df['a'].items()):", "res.append(x)"),
    ("for i, (j, row) in enumerate(df.iterrows()):", "pass"),
    ("for i, row in enumerate(df.itertuples()):", "j = row.Index"),
]
READS = [
    "df[{c!r}].iloc[i]", "df.{c}.iat[i - 1]", "df[{c!r}][j]", "df.loc[j, {c!r}]", "df.at[j, {c!r}]",
    "df.iloc[i][{c!r}]", "df[{c!r}].values[i]", "df.iloc[i - 2 :][{c!r}].iloc[0]",
]  # fmt: skip
OF_NUMBERS = [
    "df[{c!r}].iloc[max(i - 3, 0) : i + 1].mean()", "df[{c!r}].iloc[: i + 1].max()",
    "np.sum(df[{c!r}].iloc[i:])", "df.iloc[i, i % 3]", "df.iat[-i, 1]",
]  # fmt: skip
STORES = ["df.at[j, {c!r}]", "df.loc[j, {c!r}]", "df.iloc[i, {n}]", "df.iat[i - 1, {n}]"]
NUMBERS, OTHERS = ["a", "b", "k", "h"], ["flag", "f32", "s", "ts", "gap", "text", "kind", "n"]


class Program(NamedTuple):
    source: str
    index: str


class _Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.setup, self.header = self.random.choice(SETUPS), self.random.choice(HEADERS)
        self.is_mixed = "df = " not in self.setup

    def read(self, columns):
        column = self.random.choice(columns)
        forms = (
            READS + OF_NUMBERS * (column in NUMBERS) + ["row.{c}"] * 8 * ("row" in str(self.header))
        )
        return self.random.choice(forms).format(c=column)

    def number(self):
        forms = ["{}", "{}", "{} + {}", "{} * 2", "i", "1.5"]
        return self.random.choice(forms).format(self.read(NUMBERS), self.read(NUMBERS))

    def store(self):
        pick, position = self.random.choice, self.random.randrange(3)
        if self.random.random() < 0.2:
            return f"df.loc[j, 'new'] = {self.number()}"
        if self.is_mixed and self.random.random() < 0.1:
            return f"df.iat[i - 1, 6] = {self.read(['ts'])} + pd.Timedelta(days=1)"
        if self.is_mixed and self.random.random() < 0.2:
            return f"df.at[j, {pick(['s', 'text'])!r}] = {pick([repr('w'), self.read(['s'])])}"
        return f"{pick(STORES).format(c=NUMBERS[position], n=position)} = {self.number()}"

    def statement(self):
        anything = self.read(NUMBERS + OTHERS * self.is_mixed)
        return self.random.choice([
            f"res.append({anything})",
            f"res.append(pd.isna({anything}))",
            f"if {self.number()} > 4: {self.store()}",
            f"kept = df[{self.random.choice(NUMBERS)!r}]; {self.store()}; res.append(kept.iloc[i])",
            f"total = total / 2 + {self.number()}",
            self.store(),
        ])  # fmt: skip


def program(seed):
    writer = _Writer(seed)
    body = [writer.header[1], *(writer.statement() for _ in range(writer.random.randint(1, 3)))]
    lines = [
        "def f(df, res):",
        f"    {writer.setup}",
        "    total = 0.0",
        "    res.append((df, other))",
        f"    {writer.header[0]}",
        *(f"        {line}" for line in body),
        "    return total, j",
    ]
    return Program("\n".join(lines), writer.random.choice(INDEXES))
