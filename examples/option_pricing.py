"""Monte Carlo prices of European and Asian calls, the first checked by Black and Scholes."""

import argparse
import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

import liftgpu
from liftgpu import parallel_loop

Array = NDArray[np.float64]


class Market(NamedTuple):
    spot: float = 100.0
    rate: float = 0.03
    volatility: float = 0.25
    years: float = 1.0


@parallel_loop("path")
def simulate(market: Market, paths: int, steps: int, seed: int) -> tuple[Array, Array]:
    """The last and the average price along each path. Every device draws the same paths."""
    dt = market.years / steps
    drift, sd = (market.rate - market.volatility**2 / 2) * dt, market.volatility * math.sqrt(dt)
    last, average = np.empty(paths), np.empty(paths)
    for path in range(paths):
        price, total = market.spot, 0.0
        for step in range(steps):
            price *= math.exp(liftgpu.random.normal(seed, path, drift, sd, draw=step))
            total += price
        last[path], average[path] = price, total / steps
    return last, average


@parallel_loop("strike")
def call_prices(market: Market, outcomes: Array, strikes: Array) -> list[float]:
    discount = math.exp(-market.rate * market.years)
    prices = []
    for strike in strikes:
        payoff = sum(max(outcome - strike, 0.0) for outcome in outcomes)
        prices.append(discount * payoff / len(outcomes))
    return prices


def black_scholes(market: Market, strike: float) -> float:
    spread = market.volatility * math.sqrt(market.years)
    present = strike * math.exp(-market.rate * market.years)
    d = math.log(market.spot / present) / spread + spread / 2
    return market.spot * NormalDist().cdf(d) - present * NormalDist().cdf(d - spread)


def main(argv: Sequence[str] | None = None) -> Array:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=500_000, help="the number of paths")
    parser.add_argument("--steps", type=int, default=252, help="along each path")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("-o", "--output", default="option_pricing.png")
    args = parser.parse_args(argv)

    market, strikes = Market(), np.linspace(60, 150, 31)
    last, average = simulate(market, args.size, args.steps, args.seed)
    european, asian = call_prices(market, last, strikes), call_prices(market, average, strikes)
    print(simulate.last_report, call_prices.last_report, sep="\n")

    figure = Figure(figsize=(11, 4.5), layout="constrained")
    left, right = figure.subplots(1, 2)
    left.hist(last, bins=100, range=(30, 230), density=True, alpha=0.6, label="Last")
    left.hist(average, bins=100, range=(30, 230), density=True, alpha=0.6, label="Average")
    left.set(xlabel="Price of the share", ylabel="Density")
    right.plot(strikes, european, "o", label="European")
    right.plot(strikes, asian, "s", label="Asian")
    right.plot(strikes, [black_scholes(market, k) for k in strikes], "k", label="Black-Scholes")
    right.set(xlabel="Strike", ylabel="Price of the call")
    left.legend()
    right.legend()
    figure.savefig(args.output)
    return np.array([european, asian])


if __name__ == "__main__":
    main()
