"""Monthly interest in `Decimal`s."""

from decimal import Decimal

CENT = Decimal("0.01")


def interest_paid(balance: Decimal, rate: Decimal, months: int) -> Decimal:
    paid, instalment = Decimal(0), balance / months
    for _ in range(months):
        paid += (balance * rate / 12).quantize(CENT)
        balance -= instalment
    return paid


def work(loans: list[Decimal]) -> Decimal:
    total = Decimal(0)
    for loan in loans:
        total += interest_paid(loan, Decimal("0.043"), 360)
    return total


def setup() -> tuple[list[Decimal]]:
    return ([Decimal(100_000 + 77 * k) for k in range(1300)],)
