"""The search: ask it for configs, and tell it their times."""

import math
from collections.abc import Iterable
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import numpy as np

from shapetune.tuning.search.domain import Domain
from shapetune.tuning.search.features import Features
from shapetune.tuning.search.history import History, Tune
from shapetune.tuning.search.model import Model
from shapetune.tuning.search.pool import Pool
from shapetune.tuning.search.scores import Lottery, Scores, SpaceFilling
from shapetune.tuning.search.settings import SearchSettings
from shapetune.tuning.search.space import Space
from shapetune.tuning.search.values import Config, Floats, Rows, checked, last_gain

_FEWEST_TO_FIT = 4
_RANDOM_CANDIDATES = 2048
_LEADERS = 2  # the fastest configs, whose neighbours are always candidates
_MOST_WEIGHED = 32  # members of a batch, and pending configs, that the rest of it is chosen around
_FIRST_GUESSES = 4  # how many times the guesses count in the first picks, when there is nothing else to go by
# Evaluations without a gain, for six params: with no history, and with one that the measurements bear out.
_PATIENCE, _ADVISED_PATIENCE = 84, 40
_BORNE_OUT = 0.9
_EARLY = 8
# If the history's first picks are typically this far behind, it knew only roughly where to look.
_FIRST_PICKS, _NEAR, _FAR = 4, 1.05, 1.2


class Search:
    """Proposes the configs most likely to beat the best so far.

    `configs` is a `Space`, or any mix of dicts and spaces. `history` has earlier tunes, the most similar first,
    each a list of `(config, seconds or None)`. Their times may have any scale, and their configs need not be ours.
    """

    def __init__(
        self,
        configs: Space | Iterable[Config | Space],
        history: Iterable[Tune] = (),
        seed: int = 0,
        *,
        settings: SearchSettings = SearchSettings(),  # noqa: B008
    ) -> None:
        self._settings = settings
        self._rng = np.random.default_rng(seed)
        self._domain = Domain(configs)
        self._features = Features(self._domain)
        with _one_thread():
            self._history = History(history, self._domain, self._features, settings.additive)
        self._model = Model(self._features, self._history, settings)
        # Each earlier tune makes a candidate dearer to score.
        self._pool = Pool(self._domain, _RANDOM_CANDIDATES * 3 // (3 + len(self._history.trust)), self._rng)
        self._pool.suggest(self._history.favourites)
        self._pending: dict[bytes, None] = {}
        self._seconds: dict[bytes, float] = {}

    def ask(self, n: int) -> list[dict[str, Any]]:
        """`n` configs that were neither asked for nor told before; fewer only when the space is used up."""
        if n < 0:
            raise ValueError(f"cannot ask for {n} configs")
        batch: list[Rows] = []
        with _one_thread():
            while len(batch) < n and not self._pool.is_used_up:
                batch += self._propose(n - len(batch))
        return [self._domain.config(row) for row in batch]

    def tell(self, config: Config, seconds: float | None) -> None:
        """`seconds` is None for a failure. The config need not have been asked for; told again, it is replaced."""
        time, row = checked(seconds), self._domain.row(config)
        if row is None or not (row.tobytes() in self._pending or self._domain.contains(row[None])[0]):
            raise ValueError(f"{config!r} is not in the space")
        self._pool.take(row)
        self._pending.pop(row.tobytes(), None)
        self._seconds[row.tobytes()] = time

    @property
    def best(self) -> tuple[dict[str, Any], float] | None:
        key = min(self._seconds, key=self._seconds.__getitem__, default=None)
        if key is None or self._seconds[key] == math.inf:
            return None
        return self._domain.config(self._rows([key])[0]), self._seconds[key]

    @property
    def told(self) -> int:
        return len(self._seconds)

    @property
    def size(self) -> tuple[int, bool]:
        """The number of configs, and whether that is exact or an estimate."""
        return self._domain.size

    @property
    def settled(self) -> bool:
        """Advice to stop: gains have dried up, or nothing is left."""
        if self.size == (self.told, True) or (self._pool.is_used_up and not self._pending):
            return True
        rows, seconds = self._results()
        if not self.told or not self._pool.families <= set(self._domain.families(rows)):
            return False
        return has_settled(seconds, self._features.params, self._history.confirmed(rows, seconds))

    def _propose(self, most: int) -> list[Rows]:
        told, seconds = self._results()
        candidates = self._candidates(told, seconds, most)
        if not len(candidates):
            return []
        pending = self._rows(list(self._pending)[-_MOST_WEIGHED:])
        rows = np.concatenate([pending, candidates])
        scores = self._scores(rows, told, seconds)
        for index in range(len(pending)):
            scores.take(index)

        is_open = np.arange(len(rows)) >= len(pending)
        families = self._domain.families(rows) if self._pool.untried else []
        batch: list[Rows] = []
        worth = scores()
        while len(batch) < most and is_open.any():
            eligible = is_open & [f in self._pool.untried for f in families] if self._pool.untried else is_open
            if not eligible.any():
                break
            index = int(np.flatnonzero(eligible)[worth[eligible].argmax()])
            is_open[index] = False
            batch.append(rows[index])
            self._pool.take(rows[index])
            self._pending[rows[index].tobytes()] = None
            if len(batch) < min(most, _MOST_WEIGHED):
                scores.take(index)
                worth = scores()
        self._pool.remember(rows[is_open], worth[is_open])
        return batch

    def _candidates(self, told: Rows, seconds: Floats, wanted: int) -> Rows:
        if not self.told and not self._pending:
            return self._pool.gather([rows[0] for rows in self._history.favourites], wanted)
        leaders = told[np.argsort(seconds, kind="stable")[:_LEADERS]]
        return self._pool.gather([*leaders, *self._pool.promising[:1]], wanted)

    def _scores(self, rows: Rows, told: Rows, seconds: Floats) -> Scores:
        is_advised = self._history.trust.sum() >= 0.3
        if self.told >= (1 if is_advised else _FEWEST_TO_FIT):
            self._model.fit(told, seconds)
            return self._model.scores(rows)
        if is_advised:
            return SpaceFilling(self._history.opinions(rows), self._history.trust)
        return Lottery(_FIRST_GUESSES * self._model.guesses(rows), self._features.weighted(rows), self._rng)

    def _results(self) -> tuple[Rows, Floats]:
        return self._rows(list(self._seconds)), np.array(list(self._seconds.values()))

    def _rows(self, keys: list[bytes]) -> Rows:
        return np.frombuffer(b"".join(keys), np.int32).reshape(len(keys), len(self._domain.names))


def _one_thread() -> AbstractContextManager[object]:
    """The matrices are small, and idle BLAS threads spin, which would disturb a CPU that is timing candidates."""
    limit: AbstractContextManager[object] = _thread_pools().limit(limits=1, user_api="blas")
    return limit


@cache
def _thread_pools() -> Any:
    try:
        from threadpoolctl import ThreadpoolController
    except ImportError:
        raise ImportError("Search needs the `search` extra: pip install 'shapetune[search]'") from None
    return ThreadpoolController()


def has_settled(seconds: Floats, params: int, confirmed: float) -> bool:
    """Whether gains have dried up. `seconds` are in the order of telling, and `confirmed` is from 0 to 1.
    `benchmarks/search_replay.py stop` measures what stopping here loses."""
    best, gained_at = seconds.min(), last_gain(seconds)
    patience = _PATIENCE
    if confirmed >= _BORNE_OUT:
        # A late gain is one that the history missed, and it may have missed more.
        late = 2 * max(0, gained_at - _EARLY)
        behind = np.median(seconds[:_FIRST_PICKS]) / best if 0 < best < math.inf else 1
        rough = float(np.interp(behind, [_NEAR, _FAR], [0, _PATIENCE - _ADVISED_PATIENCE]))
        patience = min(patience, _ADVISED_PATIENCE + max(late, round(rough)))
    return bool(best < math.inf) and len(seconds) - gained_at >= patience * math.sqrt(max(params, 3) / 6)
