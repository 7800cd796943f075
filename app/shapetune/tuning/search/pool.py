"""The candidates that are worth scoring: a space may be far too big to score whole."""

from collections.abc import Iterable

import numpy as np

from shapetune.tuning.search.domain import Domain
from shapetune.tuning.search.values import Floats, Rows, row_keys

_KEPT = 256
_SERVED = 4  # proposals that one gathering serves, so that small asks cost little more than batches
_FAMILIES_AT_ONCE, _MEMBERS = 32, 32


class Pool:
    """Knows what is taken, and which families have not had a turn. No model can say anything of those."""

    def __init__(self, domain: Domain, random: int, rng: np.random.Generator) -> None:
        self._domain, self._random, self._rng = domain, random, rng
        self._taken: set[bytes] = set()
        self._credit = 0
        self.untried = domain.families_sampled(_MEMBERS, rng)
        self.families = set(self.untried)
        self.promising = domain.listed[:0]
        self.is_used_up = not self.untried

    def take(self, row: Rows) -> None:
        self._taken.add(row.tobytes())
        if self.untried:
            self.untried.pop(self._domain.families(row[None])[0], None)

    def gather(self, centres: Iterable[Rows], wanted: int) -> Rows:
        """Rows not yet taken: the promising, those near `centres`, and random ones. None only if there are no more."""
        domain, rng = self._domain, self._rng
        self._credit -= wanted
        if self._credit >= 0 and not self.untried and len(rows := self._free(self.promising)):
            return rows
        self._credit = _SERVED - wanted
        near = [domain.neighbours(centre, rng) for centre in centres]
        newcomers = list(self.untried.values())[:_FAMILIES_AT_ONCE]
        rows = self._free(np.concatenate([*newcomers, self.promising, *near, domain.sample(self._random, rng)]))
        if len(rows) < self._random // 8:
            rows = self._free(np.concatenate([rows, domain.listed]))[: self._random]
        for size in (2**12, 2**15, 2**18):
            if not len(rows) and not self.is_used_up:
                rows = self.promising = self._free(domain.sample(size, rng, afresh=True))[:4096]
        self.is_used_up = not len(rows)
        return rows

    def suggest(self, suggestions: Iterable[Rows]) -> None:
        """They need not be valid."""
        rows = np.concatenate([self.promising, *suggestions])
        self.promising = rows[self._domain.contains(rows)]

    def remember(self, rows: Rows, scores: Floats) -> None:
        self.promising = rows[np.argsort(-scores, kind="stable")[:_KEPT]]

    def _free(self, rows: Rows) -> Rows:
        return rows[list({key: index for index, key in enumerate(row_keys(rows)) if key not in self._taken}.values())]
