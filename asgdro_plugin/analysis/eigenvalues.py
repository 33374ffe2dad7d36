"""The leading eigenvalues of a symmetric matrix known by its products, from SciPy's Lanczos solver."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.linalg import ArpackError, LinearOperator, eigsh

from asgdro_plugin.errors import UserError, first_line

Vector = NDArray[Any]
Product = Callable[[Vector], Vector]
DENSE_UP_TO = 32  # Then the whole matrix costs no more products than the solver would.
LANCZOS_VECTORS = 8  # Each is a copy of the parameters.
MOST_RESTARTS = 200
ROUNDING_STEPS = 8


def leading_eigenvalues(
    times: Product, size: int, dtype: Any, k: int, *, by_magnitude: bool, tolerance: float, seed: int
) -> list[float]:
    """One at a time, each from a new start: a single Lanczos run sees a repeated eigenvalue only once."""
    if size <= DENSE_UP_TO:
        values = np.linalg.eigvalsh(np.stack([times(unit) for unit in np.eye(size, dtype=dtype)])).tolist()
    else:
        values, random, found = [], np.random.default_rng(seed), np.zeros((0, size), dtype)
        for _ in range(k):
            start = random.standard_normal(size, dtype)
            largest = max(map(abs, values), default=0.0)
            value, vector = _next_pair(times, found, start, largest, by_magnitude, tolerance)
            values.append(value)
            found = np.vstack([found, vector])
    return sorted(values, key=abs if by_magnitude else float, reverse=True)[:k]


def _next_pair(
    times: Product, found: Vector, start: Vector, largest: float, by_magnitude: bool, tolerance: float
) -> tuple[float, Vector]:
    """The leading eigenvalue and its vector among the directions at right angles to those found."""

    def rest_of(vector: Vector) -> Vector:
        rest: Vector = vector - (found @ vector) @ found
        return rest

    start = rest_of(start)
    start /= np.linalg.norm(start)
    image = rest_of(times(start))
    typical = float(np.linalg.norm(image))
    rounding = ROUNDING_STEPS * float(np.finfo(start.dtype).eps) * max(largest, typical)
    if typical * np.sqrt(len(start)) <= rounding:
        return 0.0, start
    # The solver's tolerance is relative, so it would never accept an eigenvalue of 0.
    lift = 0.0 if by_magnitude else min(rounding / tolerance, max(largest, typical))
    # The directions found get an eigenvalue that cannot lead, even where all the others are negative.
    out_of_the_way = 0.0 if by_magnitude else -2 * typical

    def deflated(vector: Vector) -> Vector:
        rest = rest_of(vector)
        product: Vector = rest_of(times(rest)) + out_of_the_way * (vector - rest) + lift * vector
        return product / typical  # The solver takes small eigenvalues less seriously.

    operator = LinearOperator((len(start), len(start)), deflated, dtype=start.dtype)
    which = "LM" if by_magnitude else "LA"
    try:
        values, vectors = eigsh(
            operator, 1, which=which, v0=start, ncv=LANCZOS_VECTORS, tol=tolerance, maxiter=MOST_RESTARTS
        )
    except ArpackError as error:
        raise UserError(f"The eigenvalues did not converge ({first_line(error)}). Raise tolerance.") from None
    return float(values[0]) * typical - lift, vectors[:, 0]
