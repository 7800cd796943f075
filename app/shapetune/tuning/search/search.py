"""Ask and tell."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from shapetune.tuning.search.domain import Domain
from shapetune.tuning.search.space import Space
from shapetune.tuning.search.values import Config, Rows, row_keys


class Search:
    """Proposes the configs most likely to beat the best so far."""

    def __init__(
        self,
        configs: Space | Iterable[Config | Space],
        history: Iterable[Sequence[tuple[Config, float | None]]] = (),
        seed: int = 0,
    ) -> None:
        self._domain = Domain(configs)
        self._rng = np.random.default_rng(seed)
        self._taken: set[bytes] = set()
        self._families: set[bytes] = set()
        self._results: dict[bytes, tuple[Rows, float | None]] = {}

    def ask(self, n: int) -> list[dict[str, Any]]:
        """Up to `n` configs that were neither asked for nor told before. Fewer only when the space is used up."""
        domain, rng = self._domain, self._rng
        best = self._best()
        near = [rng.permutation(domain.neighbours(best[0], rng)[:12])[: n // 2]] if best else []
        rows = rng.permutation(np.concatenate([domain.listed, domain.sample_unlisted(4 * n + 256, rng)]))
        untried = {f: i for i, f in enumerate(domain.families(rows)) if f not in self._families}
        rows = np.concatenate([rows[list(untried.values())], *near, rows])
        batch: list[dict[str, Any]] = []
        for row, key in zip(rows, row_keys(rows), strict=True):
            if len(batch) < n and key not in self._taken:
                self._taken.add(key)
                self._families.update(domain.families(row[None]))
                batch.append(domain.config(row))
        return batch

    def tell(self, config: Config, seconds: float | None) -> None:
        """`seconds` is None for a failure. The config need not have been asked for; told again, it is replaced."""
        if seconds is not None and not 0 <= seconds < math.inf:
            raise ValueError(f"seconds must be finite and not negative, or None for a failure, not {seconds!r}")
        row = self._domain.row(config)
        if row is None or not self._domain.contains(row[None])[0]:
            raise ValueError(f"{config!r} is not in the space")
        self._taken.add(row.tobytes())
        self._results[row.tobytes()] = row, seconds

    @property
    def best(self) -> tuple[dict[str, Any], float] | None:
        best = self._best()
        return best and (self._domain.config(best[0]), best[1])

    @property
    def told(self) -> int:
        return len(self._results)

    @property
    def size(self) -> tuple[int, bool]:
        """The number of configs, and whether that is exact or an estimate."""
        return self._domain.size

    @property
    def settled(self) -> bool:
        """Advice that further gains are unlikely."""
        return self.told >= min(150, self.size[0])

    def _best(self) -> tuple[Rows, float] | None:
        timed = [(row, seconds) for row, seconds in self._results.values() if seconds is not None]
        return min(timed, key=lambda result: result[1], default=None)
