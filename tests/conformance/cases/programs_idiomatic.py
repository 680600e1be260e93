"""Whole small programs that use lists, objects, slices, iterators and NumPy calls in loops."""

import itertools
import math
import random
from dataclasses import dataclass
from math import asin, cos, radians, sin, sqrt

import numpy as np

from tests.conformance.casebook import case


def rng(seed):
    return np.random.default_rng(seed)


# ---------------------------------------------------------------- rows and slices


def blobs():
    r = rng(1)
    centres = np.array([[0, 0, 0], [5, 1, 0], [1, 6, 2], [-4, 2, 5]])
    return centres[r.integers(0, 4, 300)] + r.normal(size=(300, 3)), 4


@case(blobs, loops="i", rtol=1e-11)
def kmeans(X, k, max_iter=6):
    """Assignment by enumerate, a list comprehension and argmin, between vectorised updates."""
    centroids = X[:k].copy()
    labels = np.zeros(len(X), dtype=int)
    for it in range(max_iter):
        for i, point in enumerate(X):
            dists = [np.sum((point - c) ** 2) for c in centroids]
            labels[i] = np.argmin(dists)
        for c in range(k):
            centroids[c] = X[labels == c].mean(axis=0)
    return labels, centroids


@case(lambda: (rng(2).normal(size=(90, 6)),), loops="i", rtol=1e-11)
def distance_matrix(X):
    """Norms of row differences over the upper triangle, mirrored into the lower one."""
    n = X.shape[0]
    D = np.zeros((n, n))
    for i in range(n):
        for j in range(i + 1, n):
            D[i, j] = D[j, i] = np.linalg.norm(X[i] - X[j])
    return D


@case(lambda: (50 + np.cumsum(rng(3).normal(size=900)), 20), rtol=1e-11)
def rolling_zscore(prices, lookback):
    """Mean and standard deviation of a trailing slice, with NaN until the window is full."""
    z = np.full(len(prices), np.nan)
    for t in range(lookback, len(prices)):
        window = prices[t - lookback : t]
        sd = window.std()
        if sd > 0:
            z[t] = (prices[t] - np.mean(window)) / sd
    return z


def photo():
    kernel = np.outer([1, 2, 1], [1, 2, 1]) / 16
    return rng(4).integers(0, 256, (28, 35, 3), dtype=np.uint8), kernel


@case(photo, loops="y x", rtol=1e-11)
def blur_colour_image(img, kernel):
    """Convolution as the sum of a padded 8-bit patch times a kernel, channel by channel."""
    H, W, C = img.shape
    size = len(kernel)
    pad = size // 2
    padded = np.pad(img, ((pad, pad), (pad, pad), (0, 0)), mode="edge")
    out = np.zeros((H, W, C))
    for y in range(H):
        for x in range(W):
            for c in range(C):
                out[y, x, c] = np.sum(kernel * padded[y : y + size, x : x + size, c])
    return out


def charges():
    r = rng(5)
    return r.uniform(-1, 1, (120, 3)), r.uniform(2, 3, (25, 3)), r.choice([-1.0, 1.0, 2.0], 25)


@case(charges, loops="i", rtol=1e-11)
def electric_field(probes, sites, q):
    """A three-element temporary accumulated over zip, then stored as a whole row."""
    E = np.empty_like(probes)
    for i in range(len(probes)):
        field = np.zeros(3)
        for site, charge in zip(sites, q):
            r = probes[i, :] - site
            field += charge * r / np.dot(r, r) ** 1.5
        E[i] = field
    return E


# ---------------------------------------------------------------- lists


def haversine(a, b, radius=6371.0, miles=False):
    lat1, lon1 = a
    lat2, lon2 = b
    lat1, lon1, lat2, lon2 = map(radians, (lat1, lon1, lat2, lon2))
    h = sin((lat2 - lat1) / 2) ** 2 + cos(lat1) * cos(lat2) * sin((lon2 - lon1) / 2) ** 2
    km = 2 * radius * asin(sqrt(h))
    return km * 0.621371 if miles else km


def trips():
    corners = rng(6).uniform([35, -10], [60, 30], (2, 2500, 2)).tolist()
    return tuple([tuple(place) for place in places] for places in corners)


@case(trips, rtol=1e-11)
def trip_lengths(pickups, dropoffs):
    """Two lists of coordinate pairs zipped into a helper with keywords, results appended."""
    lengths = []
    for start, end in zip(pickups, dropoffs):
        lengths.append(haversine(start, end, miles=True))
    return lengths


@case(
    lambda: (rng(7).normal(size=(30, 24)).tolist(), rng(8).normal(size=(24, 27)).tolist()),
    loops="i j",
)
def matmul_lists(A, B):
    """Lists of lists of floats multiplied with the built-in sum of a generator expression."""
    C = [[0] * len(B[0]) for _ in range(len(A))]
    for i in range(len(A)):
        for j in range(len(B[0])):
            C[i][j] = sum(A[i][k] * B[k][j] for k in range(len(B)))
    return C


NEIGHBOURS = [(-1, -1), (-1, 0), (-1, 1), (0, -1), (0, 1), (1, -1), (1, 0), (1, 1)]


@case(lambda: (rng(9).integers(0, 2, (26, 30)).tolist(), 6))
def game_of_life(board, generations):
    """A list-of-lists board, a global list of offsets, chained comparisons and `in`."""
    rows, cols = len(board), len(board[0])
    population = []
    for gen in range(generations):
        fresh = [[0 for _ in range(cols)] for _ in range(rows)]
        for r in range(rows):
            for c in range(cols):
                alive = 0
                for dr, dc in NEIGHBOURS:
                    if 0 <= r + dr < rows and 0 <= c + dc < cols:
                        alive += board[r + dr][c + dc]
                if alive == 3 or (board[r][c] and alive in (2, 3)):
                    fresh[r][c] = 1
        board = fresh
        population.append(sum(map(sum, board)))
    return board, population


@case(lambda: (rng(10).integers(0, 256, (36, 41), dtype=np.uint8),), loops="i j")
def median_filter(noisy, radius=1):
    """Each pixel collects its neighbours in a fresh list, sorts it and takes the middle."""
    clean = noisy.copy()
    height, width = noisy.shape[:2]
    for i in range(height):
        for j in range(width):
            values = []
            for u in range(max(0, i - radius), min(height, i + radius + 1)):
                for v in range(max(0, j - radius), min(width, j + radius + 1)):
                    values.append(noisy[u][v])
            values.sort()
            clean[i][j] = values[len(values) // 2]
    return clean


@case(lambda: (9000,), loops="n")
def list_primes(limit):
    """Trial division with for-else, appending only some iterations and keeping their order."""
    primes = []
    for n in range(2, limit):
        for d in range(2, math.isqrt(n) + 1):
            if n % d == 0:
                break
        else:
            primes.append(n)
    return primes


# ---------------------------------------------------------------- objects


@dataclass
class Ball:
    x: float
    y: float
    vx: float
    vy: float
    bounces: int = 0

    def move(self, dt):
        self.x += self.vx * dt
        self.y += self.vy * dt


@case(
    lambda: ([Ball(*row) for row in rng(11).uniform(0, 2, (250, 4)).tolist()], 0.03, 40),
    loops="ball",
)
def bouncing_balls(balls, dt, frames, g=9.81):
    """A list of dataclass objects, changed through attributes and a method in a time loop."""
    for frame in range(frames):
        for ball in balls:
            ball.vy -= g * dt
            ball.move(dt)
            if ball.y < 0:
                ball.y = -ball.y
                ball.vy *= -0.8
                ball.bounces += 1
    return sum(ball.bounces for ball in balls)


class Drum:
    def __init__(self, n, speed=1.0):
        self.n = n
        self.c = speed
        self.dx = 1 / (n - 1)
        self.dt = 0.5 * self.dx / speed
        self.time = 0.0
        self.u = np.zeros((n, n))
        self.u[n // 3, n // 2] = 1
        self.u_prev = self.u.copy()

    def laplacian(self, i, j):
        u = self.u
        return (u[i + 1, j] + u[i - 1, j] + u[i, j + 1] + u[i, j - 1] - 4 * u[i, j]) / (
            self.dx * self.dx
        )

    @case(lambda: (Drum(28), 14), loops="i j")
    def advance_drum(self, steps):
        """A method stepping the wave equation, calling another method and rebinding fields."""
        for _ in range(steps):
            u_next = np.zeros_like(self.u)
            for i in range(1, self.n - 1):
                for j in range(1, self.n - 1):
                    push = self.c * self.c * self.dt * self.dt * self.laplacian(i, j)
                    u_next[i, j] = 2 * self.u[i, j] - self.u_prev[i, j] + push
            self.u_prev, self.u = self.u, u_next
            self.time += self.dt


def loan_table():
    r = rng(12)
    table = {
        "balance": r.uniform(5e3, 4e4, 400).round(2),
        "rate": r.uniform(0.02, 0.15, 400),
        "payment": r.integers(300, 1500, 400),
    }
    return table, {"horizon": 60, "fee": 1.5}


@case(loan_table)
def amortise_loans(loans, settings):
    """Columns and settings looked up in dicts by name, with new columns filled row by row."""
    n = len(loans["balance"])
    loans["months"] = np.zeros(n, dtype=int)
    loans["interest"] = np.zeros(n)
    for k in range(n):
        owed = loans["balance"][k]
        while owed > 0 and loans["months"][k] < settings["horizon"]:
            charge = owed * loans["rate"][k] / 12 + settings["fee"]
            owed += charge - loans["payment"][k]
            loans["interest"][k] += charge
            loans["months"][k] += 1


# ---------------------------------------------------------------- iterators and functions


@case(lambda: (-0.8 + 0.156j, 56, 40, 50), loops="row col")
def julia_set(c, nx, ny, limit):
    """Complex arithmetic over enumerated axes, reading the counter after its loop breaks."""
    picture = np.zeros((ny, nx))
    for row, im in enumerate(np.linspace(-1, 1, ny)):
        for col, re in enumerate(np.linspace(-1.6, 1.6, nx)):
            z = complex(re, im)
            for n in range(limit):
                z = z * z + c
                if abs(z) > 2:
                    break
            picture[row, col] = n / limit
    return picture


@case(lambda: (np.linspace(0.1, 2.0, 28), (0.9, 1.0, 1.1), 0.95, 5), rtol=1e-11)
def value_iteration(capital, shocks, beta, rounds):
    """A Bellman update over itertools.product, with a nested function and a best-so-far."""

    def utility(c):
        return np.log(c) if c > 0 else -np.inf

    V = np.zeros((len(capital), len(shocks)))
    policy = np.zeros(V.shape, dtype=int)
    for _ in range(rounds):
        expected = V.mean(axis=1)
        for i, s in itertools.product(range(len(capital)), range(len(shocks))):
            income = shocks[s] * capital[i] ** 0.36 + 0.9 * capital[i]
            best = -float("inf")
            for choice, saved in enumerate(capital):
                value = utility(income - saved) + beta * expected[choice]
                if value > best:
                    best, policy[i, s] = value, choice
            V[i, s] = best
    return V, policy


def progress(items, log):
    for done, item in enumerate(items, 1):
        yield item
        log.append(f"{done}/{len(items)}")


def planck(x, T):
    return x**3 / math.expm1(x / T)


@case(lambda: (planck, [0.5, 1.0, 2.0, 4.0], 0.01, 30, 4000, []), loops="k", rtol=1e-11)
def simpson_table(f, temperatures, a, b, N, log):
    """A function argument integrated by a float reduction inside a progress-reporting loop."""
    table = {}
    h = (b - a) / N
    for T in progress(temperatures, log):
        total = f(a, T) + f(b, T)
        for k in range(1, N):
            total += (4 if k % 2 else 2) * f(a + k * h, T)
        table[T] = total * h / 3
    return table


# ---------------------------------------------------------------- order matters


@case(lambda: (300, 60, 42), loops="w", parallel=False)
def random_walkers(walkers, steps, seed):
    """Walkers that seem independent but draw from the one global random generator."""
    random.seed(seed)
    final = np.zeros((walkers, 2))
    for w in range(walkers):
        x = y = 0.0
        for _ in range(steps):
            x += random.uniform(-1, 1)
            y += random.uniform(-1, 1)
        final[w] = x, y
    return final, random.random()


@case(lambda: (rng(13).uniform(0, 255, (40, 48)),), parallel=False)
def dither(grey):
    """Error diffusion, where each pixel pushes its rounding error onto later pixels."""
    work = grey.copy()
    spread = [(0, 1, 7 / 16), (1, -1, 3 / 16), (1, 0, 5 / 16), (1, 1, 1 / 16)]
    for y in range(work.shape[0] - 1):
        for x in range(1, work.shape[1] - 1):
            shade = 255 * round(work[y, x] / 255)
            error = work[y, x] - shade
            work[y, x] = shade
            for dy, dx, share in spread:
                work[y + dy, x + dx] += error * share
    return work
