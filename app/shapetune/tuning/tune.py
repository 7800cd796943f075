"""One tune: follow a plan's rounds through the race, and rank what may be served."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from shapetune.tuning.evidence import Rules
from shapetune.tuning.exploration import Exploration
from shapetune.tuning.outcome import Outcome, Status
from shapetune.tuning.plan import RacePlan
from shapetune.tuning.race import Bench, CandidateState, Race, outcome_of

# In a field this small each loser gets a verdict too: its author wrote it by hand and wants to know.
SMALL_FIELD = 8
_SLOWEST_AUDITED = 0.1
_AUDIT_SECONDS = 0.005
_AUDIT_SHARE = 0.05
_MAX_FALLBACKS = 3
_FIRST_WAVE = 2


@dataclass(frozen=True)
class TuneResult:
    outcomes: dict[str, Outcome]
    ranking: tuple[str, ...]


def tune(
    plan: RacePlan,
    bench: Bench,
    *,
    limit: float | None = None,
    incumbent: str | None = None,
    restriction: Callable[[str], Hashable] = lambda name: None,
    rules: Rules = Rules(),  # noqa: B008
    open_round: Callable[[Sequence[str]], Sequence[str] | Exploration] = lambda names: names,
    states: dict[str, CandidateState] | None = None,
) -> TuneResult:
    """Race `plan` on `bench`.

    A checked candidate under `limit` seconds ends its round. `incumbent` is the winner to beat.
    `restriction` is None for a candidate that serves every shape of the key, and equal for candidates that
    serve the same part of it. `open_round` turns a round, when it is reached, into the candidates to race or a
    search among them. `states` fills as the race goes on, for whoever watches it.
    """
    race = Race(bench, rules, {} if states is None else states, plan.baselines)
    ahead = list(dict.fromkeys([*plan.baselines, *([incumbent] if incumbent else [])]))
    winner = None
    unreached = dict.fromkeys(plan.names, "an earlier round succeeded")
    for planned in plan.rounds or ((),):
        entrants = open_round(planned)
        names = entrants.entered if isinstance(entrants, Exploration) else entrants
        while True:
            waiting = [name for name in dict.fromkeys([*ahead, *names]) if name not in race.states]
            under_limit = _screen(race, bench, waiting, limit, exempt=plan.baselines)
            if isinstance(entrants, Exploration):
                under_limit = under_limit or entrants.run(race, bench, limit)
            # A baseline ran first, when the device and its library were coldest, and no winner may lose to it.
            for baseline in (race.states[name] for name in plan.baselines):
                if len(baseline.samples) == 1 and len(race.running()) > 1:
                    race.retake(baseline)
            if isinstance(entrants, Exploration):
                winner = _race_finalists(race, ahead, entrants.finalists, incumbent)
            else:
                winner = race.settle(race.running(), incumbent)
            if not under_limit or not under_limit.rejection:
                break
        unreached |= dict.fromkeys([*planned, *names], "the search did not reach it")
        if under_limit:
            unreached = dict.fromkeys(unreached, f"{under_limit.name} met the bound")
        if under_limit or _succeeded(race, names):
            break

    if winner and not winner.rejection:
        _settle_fallbacks(race, winner, restriction)
        race.restate(winner)
    _audit(race, bench)

    outcomes = {name: Outcome(name, Status.UNMEASURED, detail=why) for name, why in unreached.items()}
    outcomes |= {name: outcome_of(name, race.states) for name in race.states}
    first = winner.name if winner else None
    servable = [outcome for outcome in outcomes.values() if outcome.checked]
    servable.sort(key=lambda outcome: (outcome.name != first, outcome.seconds))
    return TuneResult(outcomes, tuple(outcome.name for outcome in servable))


def _screen(
    race: Race, bench: Bench, names: list[str], limit: float | None, exempt: Sequence[str]
) -> CandidateState | None:
    """Enter `names` until one short-circuits. Under a limit they are prepared in growing waves, so that
    those after it go uncompiled."""
    wave = len(names) if limit is None else _FIRST_WAVE
    while names:
        batch, names = names[:wave], names[wave:]
        bench.prepare(batch)
        for name in batch:
            state = race.enter(name)
            if limit is not None and name not in exempt and race.confirm(state, limit):
                return state
        wave *= 4
    return None


def _race_finalists(race: Race, ahead: Sequence[str], count: int, incumbent: str | None) -> CandidateState | None:
    """Race the best that a search found, and the next best if those all fail."""
    while True:
        found = sorted((state for state in race.running() if state.name not in ahead), key=lambda state: state.seconds)
        finalists = found[:count]
        winner = race.settle([state for state in race.running() if state.name in ahead] + finalists, incumbent)
        if len(found) <= count or not all(state.rejection for state in finalists):
            return winner


def _succeeded(race: Race, names: Sequence[str]) -> bool:
    """Is any of the round right? A baseline may have won without one of them being checked."""
    states = [race.states[race.states[name].duplicate_of or name] for name in names]
    states.sort(key=lambda state: (not state.servable, state.seconds))
    return any(not state.rejection and race.verify(state) for state in states)


def _settle_fallbacks(race: Race, winner: CandidateState, restriction: Callable[[str], Hashable]) -> None:
    """Find the answers for those shapes of the key that the winner does not serve."""
    covered = {restriction(winner.name)}
    while None not in covered:
        states = [state for state in race.running() if restriction(state.name) not in covered]
        if len(covered) > _MAX_FALLBACKS:
            states = [state for state in states if restriction(state.name) is None]
        fallback = race.settle(states)
        if fallback is None:
            return
        covered.add(restriction(fallback.name))


def _audit(race: Race, bench: Bench) -> None:
    """Check losers too, fastest first, while that costs next to nothing."""
    small = len(race.states) <= SMALL_FIELD
    deadline = bench.clock() * (1 + _AUDIT_SHARE) + _AUDIT_SECONDS
    for state in sorted(race.running(), key=lambda state: state.seconds):
        if small:
            if state.finalist or state.seconds < _SLOWEST_AUDITED:
                race.verify(state)
        elif bench.clock() + state.seconds < deadline:
            race.verify(state)
