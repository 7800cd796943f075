"""A Gaussian process that learns how much each aspect of its points matters.

Its kernel has a Matérn 5/2 part, for what params do together, and a linear part, for what each does alone. Both
have a weight for each aspect, with a log-normal prior. Targets should have a spread of about 1.
"""

import numpy as np

from shapetune.tuning.search.values import Floats, Indices

_NOISE, _LEAST_NOISE = 0.02, 1e-3
_FIRST_STEP = 0.25
_PRIOR_SPREAD = 1.7  # of the weights' logs: the prior is only a guess, and kernels differ by orders of magnitude


class GaussianProcess:
    def __init__(self, aspects: Indices, joint: Floats, additive: Floats, level: float = 1) -> None:
        """`joint` and `additive` are the prior weights. `level` is the variance of the targets' common offset."""
        self._aspects, self._count, self._level = aspects, len(joint), level
        self._prior = np.log(np.concatenate([joint, additive, [1, _NOISE]]) + 1e-9)
        self._logs = self._prior.copy()
        self._unpack()

    def fit(self, points: Floats, targets: Floats, steps: int) -> None:
        """Climbs `steps` further towards the likeliest weights."""
        precise = points.astype(float)
        step, previous = np.full(len(self._logs), _FIRST_STEP), np.zeros(len(self._logs))
        for _ in range(steps):
            gradient = self._gradient(precise, targets) + (self._prior - self._logs) / _PRIOR_SPREAD**2
            step *= np.where(gradient * previous < 0, 0.5, 1.15)
            self._logs += step * np.tanh(2 * gradient)
            previous = gradient
            self._unpack()
        covariance = self.kernel(precise, precise) + self.noise * np.eye(len(points))
        whitener = np.linalg.inv(np.linalg.cholesky(covariance))
        loads = whitener.T @ (whitener @ targets)
        self.left_out_errors: Floats = loads / (whitener**2).sum(0)
        self._whitener, self._loads = whitener.astype(np.float32), loads.astype(np.float32)
        self._points, self._slopes = points, (self._additive * (loads @ precise)).astype(np.float32)

    @property
    def learned(self) -> Floats:
        """The logs of the weights over their priors: a row for the joint part, and one for the additive."""
        moves: Floats = (self._logs - self._prior)[:-2].reshape(2, -1)
        return moves

    def mean(self, points: Floats) -> Floats:
        joint = _matern(_distances(points, self._points, self._joint)) @ self._loads
        means: Floats = self._amplitude * joint + points @ self._slopes + self._level * self._loads.sum()
        return means

    def predict(self, points: Floats) -> tuple[Floats, Floats, Floats]:
        """Means, variances, and `known`: two points' covariance is their kernel less their product in `known`."""
        kernel = self.kernel(points, self._points)
        known = kernel @ self._whitener.T
        prior = self._amplitude + self._level + points**2 @ self._additive.astype(points.dtype)
        return kernel @ self._loads, np.maximum(prior - np.einsum("ij,ij->i", known, known), 1e-6), known

    def kernel(self, a: Floats, b: Floats) -> Floats:
        kernel = _matern(_distances(a, b, self._joint))
        kernel *= self._amplitude
        kernel += a @ (b * self._additive.astype(a.dtype)).T
        kernel += self._level
        return kernel

    def _unpack(self) -> None:
        weights = np.exp(self._logs)
        self._joint, self._additive = weights[self._aspects], weights[self._count + self._aspects]
        self._amplitude, self.noise = float(weights[-2]), float(weights[-1]) + _LEAST_NOISE

    def _gradient(self, points: Floats, targets: Floats) -> Floats:
        """Of the log marginal likelihood, by the logs of the weights."""
        distances = _distances(points, points, self._joint)
        joint = self._amplitude * _matern(distances)
        additive = (points * self._additive) @ points.T
        inverse = np.linalg.inv(joint + additive + self._level + self.noise * np.eye(len(points)))
        loads = inverse @ targets
        by_kernel = (np.outer(loads, loads) - inverse) / 2
        by_square = by_kernel * self._amplitude * (-5 / 6) * (1 + distances) * np.exp(-distances)
        by_joint = 2 * self._joint * (by_square.sum(1) @ points**2 - (points * (by_square @ points)).sum(0))
        by_additive = self._additive * (points * (by_kernel @ points)).sum(0)
        by_aspect = [np.bincount(self._aspects, by, self._count) for by in (by_joint, by_additive)]
        return np.concatenate([*by_aspect, [(by_kernel * joint).sum(), self.noise * by_kernel.trace()]])


def _distances(a: Floats, b: Floats, weights: Floats) -> Floats:
    """Times the square root of 5, as the Matérn kernel takes them."""
    weights = (5 * weights).astype(a.dtype)
    squares = a @ (b * (-2 * weights)).T
    squares += (a**2 @ weights)[:, None]
    squares += b**2 @ weights
    np.maximum(squares, 0, out=squares)
    return np.sqrt(squares, out=squares)


def _matern(distances: Floats) -> Floats:
    kernel = distances / 3
    kernel += 1
    kernel *= distances
    kernel += 1
    kernel *= np.exp(-distances)
    return kernel
