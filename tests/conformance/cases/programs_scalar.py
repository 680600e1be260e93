"""Whole small programs made of arrays, scalars, range and while loops, math and helpers."""

import math
from math import erf, exp, log, sqrt

import numpy as np

from tests.conformance.casebook import case


def rng(seed):
    return np.random.default_rng(seed)


# ---------------------------------------------------------------- images


@case(lambda: (rng(1).integers(0, 256, (48, 61), dtype=np.uint8),), loops="y x")
def sobel_edges(img):
    """Gradient magnitude of an 8-bit image, clipped and stored back as 8 bits."""
    h, w = img.shape
    out = np.zeros_like(img)
    for y in range(1, h - 1):
        for x in range(1, w - 1):
            left = int(img[y - 1, x - 1]) + 2 * int(img[y, x - 1]) + int(img[y + 1, x - 1])
            right = int(img[y - 1, x + 1]) + 2 * int(img[y, x + 1]) + int(img[y + 1, x + 1])
            top = int(img[y - 1, x - 1]) + 2 * int(img[y - 1, x]) + int(img[y - 1, x + 1])
            bottom = int(img[y + 1, x - 1]) + 2 * int(img[y + 1, x]) + int(img[y + 1, x + 1])
            gx = right - left
            gy = bottom - top
            out[y, x] = min(255, int(math.sqrt(gx * gx + gy * gy) / 4))
    return out


@case(lambda: (-2.0, 0.6, -1.2, 1.2, 64, 45, 60))
def mandelbrot(xmin, xmax, ymin, ymax, width, height, maxiter):
    """Escape counts from a while loop whose variables start as ints and become floats."""
    counts = np.zeros((height, width), dtype=int)
    for row in range(height):
        for col in range(width):
            cr = xmin + (xmax - xmin) * col / (width - 1)
            ci = ymin + (ymax - ymin) * row / (height - 1)
            zr = zi = 0
            n = 0
            while zr * zr + zi * zi <= 4 and n < maxiter:
                zr, zi = zr * zr - zi * zi + cr, 2 * zr * zi + ci
                n += 1
            counts[row][col] = n
    return counts


FAR = 1e30


def dot3(ax, ay, az, bx, by, bz):
    return ax * bx + ay * by + az * bz


def hit_sphere(spheres, s, dx, dy, dz):
    cx = spheres[s, 0]
    cy = spheres[s, 1]
    cz = spheres[s, 2]
    b = dot3(cx, cy, cz, dx, dy, dz)
    disc = b * b - dot3(cx, cy, cz, cx, cy, cz) + spheres[s, 3] * spheres[s, 3]
    if disc < 0:
        return FAR
    t = b - sqrt(disc)
    return t if t > 0 else FAR


def clamp(v, lo=0.0, hi=1.0):
    if v < lo:
        return lo
    if v > hi:
        return hi
    return v


def scene():
    spheres = np.array([[0, 0, 5, 1.2], [1.6, 0.4, 4, 0.6], [-1.5, -0.5, 6, 1], [0, -51, 6, 49.5]])
    return spheres, rng(2).uniform(0.2, 1.0, (4, 3)), 44, 33


@case(scene, loops="py px")
def render_spheres(spheres, colours, W, H):
    """One ray per pixel, nearest sphere and diffuse shading, through nested helpers."""
    image = np.zeros((H, W, 3), np.uint8)
    for py in range(H):
        for px in range(W):
            dx = (px - W / 2) / H
            dy = -(py - H / 2) / H
            length = sqrt(dot3(dx, dy, 1.0, dx, dy, 1.0))
            dx /= length
            dy /= length
            dz = 1 / length
            nearest = FAR
            which = -1
            for s in range(len(spheres)):
                t = hit_sphere(spheres, s, dx, dy, dz)
                if t < nearest:
                    nearest = t
                    which = s
            if which == -1:
                image[py, px, 2] = 40  # sky
                continue
            nx = (nearest * dx - spheres[which, 0]) / spheres[which, 3]
            ny = (nearest * dy - spheres[which, 1]) / spheres[which, 3]
            nz = (nearest * dz - spheres[which, 2]) / spheres[which, 3]
            light = clamp(dot3(nx, ny, nz, 0.48, 0.6, -0.64), lo=0.1)
            for c in range(3):
                image[py, px, c] = int(255 * light * colours[which, c])
    return image


# ---------------------------------------------------------------- grids


@case(
    lambda: (rng(3).uniform(0, 100, (26, 31)).astype(np.float32), 0.11, 0.3, 0.4, 15), loops="i j"
)
def heat_plate(T, alpha, dx, dy, nsteps):
    """Explicit diffusion in float32 with Python float coefficients and a buffer swap."""
    nx, ny = T.shape
    dt = 0.2 * min(dx, dy) * min(dx, dy) / alpha
    Tnew = T.copy()
    for step in range(nsteps):
        for i in range(1, nx - 1):
            for j in range(1, ny - 1):
                d2x = (T[i + 1, j] - 2 * T[i, j] + T[i - 1, j]) / (dx * dx)
                d2y = (T[i, j + 1] - 2 * T[i, j] + T[i, j - 1]) / (dy * dy)
                Tnew[i, j] = T[i, j] + alpha * dt * (d2x + d2y)
        T, Tnew = Tnew, T
    return T


@case(lambda: (18, 5.0, 2e-2))
def capacitor_potential(N, volts, tol):
    """Jacobi sweeps until the largest change, a max reduction, is below the tolerance."""
    phi = np.zeros((N + 1, N + 1))
    phi[0, :] = volts
    phi[N, :] = -volts / 2
    nxt = phi.copy()
    delta = 1.0
    sweeps = 0
    while delta > tol:
        delta = 0.0
        for i in range(N + 1):
            for j in range(N + 1):
                if i == 0 or i == N or j == 0 or j == N:
                    nxt[i, j] = phi[i, j]
                else:
                    nxt[i, j] = (phi[i + 1, j] + phi[i - 1, j] + phi[i, j + 1] + phi[i, j - 1]) / 4
                    delta = max(delta, abs(nxt[i, j] - phi[i, j]))
        phi, nxt = nxt, phi
        sweeps += 1
    return phi, sweeps, delta


EX = np.array([0, 1, 0, -1, 0, 1, -1, -1, 1])
EY = np.array([0, 0, 1, 0, -1, 1, 1, -1, -1])
BACK = np.array([0, 3, 4, 1, 2, 7, 8, 5, 6])
WEIGHT = np.array([4 / 9] + [1 / 9] * 4 + [1 / 36] * 4)


def equilibrium(q, rho, ux, uy):
    eu = EX[q] * ux + EY[q] * uy
    return WEIGHT[q] * rho * (1 + 3 * eu + 4.5 * eu * eu - 1.5 * (ux * ux + uy * uy))


def channel():
    wall = np.zeros((16, 10), dtype=bool)
    wall[:, 0] = wall[:, -1] = wall[5:7, 4:6] = True
    return WEIGHT * rng(4).uniform(0.95, 1.05, (16, 10, 9)), wall, 0.8, 4


@case(channel, loops="x y")
def lattice_boltzmann(f, wall, tau, steps):
    """D2Q9 collision and periodic streaming with bounce-back, using module-level tables."""
    NX = f.shape[0]
    NY = f.shape[1]
    post = np.zeros_like(f)
    for t in range(steps):
        for x in range(NX):
            for y in range(NY):
                rho = 0
                ux = 0
                uy = 0
                for q in range(9):
                    rho += f[x, y, q]
                    ux += EX[q] * f[x, y, q]
                    uy += EY[q] * f[x, y, q]
                ux = ux / rho + 1e-3
                uy = uy / rho
                for q in range(9):
                    if wall[x, y]:
                        post[x, y, q] = f[x, y, BACK[q]]
                    else:
                        post[x, y, q] = (
                            f[x, y, q] - (f[x, y, q] - equilibrium(q, rho, ux, uy)) / tau
                        )
        for x in range(NX):
            for y in range(NY):
                for q in range(9):
                    f[x, y, q] = post[(x - EX[q]) % NX, (y - EY[q]) % NY, q]


# ---------------------------------------------------------------- mechanics

G = 0.05
SOFTENING = 0.01


def cluster():
    r = rng(5)
    return r.normal(size=(40, 3)), r.normal(size=(40, 3)) * 0.1, r.uniform(0.5, 2, 40), 0.01, 5


@case(cluster, loops="i")
def nbody_kick_drift(pos, vel, mass, dt, steps):
    """All-pairs gravity updating the arguments in place, in two loops with the same variable."""
    n = len(mass)
    for _ in range(steps):
        for i in range(n):
            ax = ay = az = 0.0
            for j in range(n):
                if i == j:
                    continue
                dx = pos[j][0] - pos[i][0]
                dy = pos[j][1] - pos[i][1]
                dz = pos[j][2] - pos[i][2]
                r2 = dx * dx + dy * dy + dz * dz + SOFTENING
                pull = G * mass[j] / (r2 * np.sqrt(r2))
                ax += pull * dx
                ay += pull * dy
                az += pull * dz
            vel[i][0] += ax * dt
            vel[i][1] += ay * dt
            vel[i][2] += az * dt
        for i in range(n):
            for k in range(3):
                pos[i][k] += vel[i][k] * dt


def prey_rate(x, y, a):
    return a * x - 0.4 * x * y


def predator_rate(x, y):
    return 0.1 * x * y - 0.4 * y


@case(lambda: (np.linspace(0.6, 1.4, 50), 8, 3, 0.05, 120))
def predator_prey_sweep(growth, x0, y0, h, nt):
    """A midpoint-rule trajectory per parameter: independent rows, dependent columns."""
    X = np.empty((growth.size, nt + 1))
    Y = np.empty((growth.size, nt + 1))
    for m in range(growth.size):
        X[m, 0] = x0
        Y[m, 0] = y0
        for n in range(nt):
            xm = X[m, n] + h / 2 * prey_rate(X[m, n], Y[m, n], growth[m])
            ym = Y[m, n] + h / 2 * predator_rate(X[m, n], Y[m, n])
            X[m, n + 1] = X[m, n] + h * prey_rate(xm, ym, growth[m])
            Y[m, n + 1] = Y[m, n] + h * predator_rate(xm, ym)
    return X, Y


# ---------------------------------------------------------------- finance and statistics


def Phi(x):
    return 0.5 * (1 + erf(x / sqrt(2)))


def option_book():
    r = rng(6)
    n = 2000
    expiry = r.uniform(0.05, 3, n)
    expiry[::97] = 0
    return r.uniform(60, 140, n), r.integers(70, 130, n), expiry, r.random(n) < 0.5, 0.03, 0.25


@case(option_book, rtol=1e-11)
def black_scholes(S, K, T, is_call, r, sigma):
    """Calls and puts with integer strikes, where expired contracts take an early branch."""
    price = np.zeros(len(S))
    for i in range(len(S)):
        sign = 1 if is_call[i] else -1
        if T[i] <= 0:
            price[i] = max(sign * (S[i] - K[i]), 0)
            continue
        d1 = (log(S[i] / K[i]) + (r + sigma**2 / 2) * T[i]) / (sigma * sqrt(T[i]))
        d2 = d1 - sigma * sqrt(T[i])
        price[i] = sign * (S[i] * Phi(sign * d1) - K[i] * exp(-r * T[i]) * Phi(sign * d2))
    return price


def next_state(s):
    return (48271 * s) % 2147483647


@case(lambda: (120, 200, 2024), loops="stream")
def estimate_pi(streams, darts, seed):
    """Monte Carlo with one congruential generator per stream and a shared integer count."""
    inside = 0
    for stream in range(streams):
        s = next_state(seed + 7919 * stream * stream + 1)
        for _ in range(darts):
            s = next_state(s)
            x = s / 2147483647
            s = next_state(s)
            y = s / 2147483647
            if x * x + y * y < 1:
                inside += 1
    return 4 * inside / (streams * darts), inside


@case(lambda: (rng(7).normal(91, 6, 20000), 75.0, 105.0, 40), loops="i")
def mass_histogram(masses, lo, hi, nbins):
    """Integer counts in bins chosen by the data, with underflow and overflow counters."""
    counts = np.zeros(nbins, dtype=np.int64)
    width = (hi - lo) / nbins
    under = over = 0
    for i in range(masses.shape[0]):
        b = math.floor((masses[i] - lo) / width)
        if b < 0:
            under += 1
        elif b >= nbins:
            over += 1
        else:
            counts[b] += 1
    return counts, under, over


# ---------------------------------------------------------------- graphs, strings, geometry


def sparse_system():
    r = rng(8)
    indptr = np.concatenate([[0], np.cumsum(r.integers(0, 12, 900))]).astype(np.int32)
    nnz = indptr[-1]
    return indptr, r.integers(0, 700, nnz, dtype=np.int32), r.normal(size=nnz), r.normal(size=700)


@case(sparse_system, loops="row")
def csr_matvec(indptr, indices, data, x):
    """Sparse matrix times vector, with int32 loop bounds read from an array and empty rows."""
    y = np.zeros(len(indptr) - 1)
    for row in range(len(indptr) - 1):
        for k in range(indptr[row], indptr[row + 1]):
            y[row] += data[k] * x[indices[k]]
    return y


def road_map():
    r = rng(9)
    roads = np.where(r.random((32, 32)) < 0.12, r.uniform(1, 20, (32, 32)), np.inf)
    np.fill_diagonal(roads, 0)
    return (roads,)


@case(road_map, loops="i j")
def floyd_warshall(roads):
    """Shortest paths with infinities, a serial pivot loop and copies of its row and column."""
    dist = roads.copy()
    V = len(dist)
    via = np.full((V, V), -1)
    for k in range(V):
        to_k = dist[:, k].copy()
        from_k = dist[k].copy()
        for i in range(V):
            for j in range(V):
                if to_k[i] + from_k[j] < dist[i][j]:
                    dist[i][j] = to_k[i] + from_k[j]
                    via[i][j] = k
    return dist, via


def reads():
    r = rng(10)
    a, b = r.integers(0, 4, (2, 80, 16), dtype=np.uint8)
    return a, r.integers(0, 17, 80), b, r.integers(6, 17, 80)


@case(reads, loops="p")
def edit_distances(a, len_a, b, len_b):
    """Levenshtein distance for many pairs, each with its own plane of a shared table."""
    pairs = a.shape[0]
    D = np.zeros((pairs, a.shape[1] + 1, b.shape[1] + 1), dtype=np.int32)
    result = np.empty(pairs, dtype=np.int32)
    for p in range(pairs):
        n = len_a[p]
        m = len_b[p]
        for i in range(n + 1):
            D[p, i, 0] = i
        for j in range(m + 1):
            D[p, 0, j] = j
        for i in range(1, n + 1):
            for j in range(1, m + 1):
                cost = 0 if a[p, i - 1] == b[p, j - 1] else 1
                D[p, i, j] = min(D[p, i - 1, j] + 1, D[p, i, j - 1] + 1, D[p, i - 1, j - 1] + cost)
        result[p] = D[p, n, m]
    return result


def contains(poly, x, y):
    odd = False
    for e in range(len(poly)):
        x1 = poly[e - 1, 0]  # edge 0 starts at the last vertex
        y1 = poly[e - 1, 1]
        x2 = poly[e, 0]
        y2 = poly[e, 1]
        if (y1 > y) != (y2 > y) and x < x1 + (y - y1) * (x2 - x1) / (y2 - y1):
            odd = not odd
    return odd


def district():
    outline = np.array([[0, 0], [6, 0], [6, 2], [3, 2.5], [5, 6], [2, 4], [0, 6], [1, 3]])
    return rng(11).uniform(-1, 7, (1500, 2)), outline


@case(district)
def points_in_polygon(points, poly):
    """Ray crossing test in a helper that uses index -1 and a short-circuit before a division."""
    mask = np.zeros(len(points), dtype=bool)
    for i in range(len(points)):
        mask[i] = contains(poly, points[i, 0], points[i, 1])
    return mask


# ---------------------------------------------------------------- order matters


@case(
    lambda: (np.zeros((24, 24)), rng(12).normal(size=(24, 24)), 1.6, 8), loops="i j", parallel=False
)
def over_relaxation(u, source, omega, sweeps):
    """Gauss-Seidel sweeps, where each cell reads neighbours written earlier in the sweep."""
    for it in range(sweeps):
        for i in range(1, u.shape[0] - 1):
            for j in range(1, u.shape[1] - 1):
                around = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]
                u[i, j] += omega * ((around - source[i, j]) / 4 - u[i, j])
    return u


@case(lambda: (100 + np.cumsum(rng(13).normal(size=5000)) / 3,), parallel=False)
def drawdown_curve(equity):
    """The running peak looks like a max reduction, but every iteration also reads it."""
    dd = np.zeros(len(equity))
    peak = equity[0]
    for t in range(len(equity)):
        peak = max(peak, equity[t])
        dd[t] = (peak - equity[t]) / peak
    return dd


@case(lambda: (rng(14).random(400), 0.4, 12), loops="i", parallel=False)
def advect_without_copy(u0, courant, nt):
    """Upwind advection whose two buffers are one array from the second time step on."""
    old = u0.copy()
    new = u0.copy()
    for n in range(nt):
        for i in range(1, len(old)):
            new[i] = old[i] - courant * (old[i] - old[i - 1])
        old = new
    return new
