"""One tune: follow a plan's rounds through the race, and rank what may be served."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace

from shapetune.tuning.evidence import Rules
from shapetune.tuning.outcome import Outcome, Status
from shapetune.tuning.plan import Plan
from shapetune.tuning.race import Bench, Lane, Race

# In a field this small each loser gets a verdict too: its author wrote it by hand and wants to know.
SMALL_FIELD = 8
_SLOWEST_AUDITED = 0.1
_AUDIT_SECONDS = 0.005
_AUDIT_SHARE = 0.05
_MAX_FALLBACKS = 3
_FIRST_WAVE = 2


@dataclass(frozen=True)
class Result:
    outcomes: dict[str, Outcome]
    ranking: tuple[str, ...]


def tune(
    plan: Plan,
    bench: Bench,
    *,
    limit: float | None = None,
    incumbent: str | None = None,
    restriction: Callable[[str], Hashable] = lambda name: None,
    rules: Rules = Rules(),  # noqa: B008
) -> Result:
    """Race `plan` on `bench`.

    A checked candidate under `limit` seconds ends its round. `incumbent` is the winner to beat.
    `restriction` is None for a candidate that serves every shape of the key, and equal for candidates that
    serve the same part of it.
    """
    race = Race(bench, rules)
    ahead = list(dict.fromkeys([*plan.baselines, *([incumbent] if incumbent in plan.names else [])]))
    winner = None
    unreached = "an earlier round succeeded"
    for names in plan.rounds or ((),):
        while True:
            waiting = [name for name in dict.fromkeys([*ahead, *names]) if name not in race.lanes]
            shortcut = _screen(race, bench, waiting, limit, exempt=plan.baselines)
            winner = race.settle(race.running(), incumbent)
            if not shortcut or not shortcut.rejection:
                break
        if shortcut:
            unreached = f"{shortcut.name} met the bound"
        if shortcut or _succeeded(race, names):
            break

    if winner and not winner.rejection:
        _settle_fallbacks(race, winner, restriction)
    _audit(race, bench)

    outcomes = {}
    for name in plan.names:
        lane = race.lanes.get(name)
        if lane is None:
            outcomes[name] = Outcome(name, Status.UNMEASURED, detail=unreached)
        elif lane.twin:
            shared = race.lanes[lane.twin].outcome()
            outcomes[name] = replace(shared, name=name, detail=shared.detail or f"same code as {lane.twin}")
        else:
            outcomes[name] = lane.outcome()
    first = winner.name if winner else None
    servable = [outcome for outcome in outcomes.values() if outcome.checked]
    servable.sort(key=lambda outcome: (outcome.name != first, outcome.seconds))
    return Result(outcomes, tuple(outcome.name for outcome in servable))


def _screen(race: Race, bench: Bench, names: list[str], limit: float | None, exempt: Sequence[str]) -> Lane | None:
    """Enter `names` until one short-circuits. Under a limit they are prepared in growing waves, so that
    those after it go uncompiled."""
    wave = len(names) if limit is None else _FIRST_WAVE
    while names:
        batch, names = names[:wave], names[wave:]
        bench.prepare(batch)
        for name in batch:
            lane = race.enter(name)
            if limit is not None and name not in exempt and race.confirm(lane, limit):
                return lane
        wave *= 4
    return None


def _succeeded(race: Race, names: Sequence[str]) -> bool:
    """Is any of the round right? A baseline may have won without one of them being checked."""
    lanes = [race.lanes[race.lanes[name].twin or name] for name in names]
    lanes.sort(key=lambda lane: (not lane.servable, lane.seconds))
    return any(not lane.rejection and race.verify(lane) for lane in lanes)


def _settle_fallbacks(race: Race, winner: Lane, restriction: Callable[[str], Hashable]) -> None:
    """Find the answers for those shapes of the key that the winner does not serve."""
    covered = {restriction(winner.name)}
    while None not in covered:
        lanes = [lane for lane in race.running() if restriction(lane.name) not in covered]
        if len(covered) > _MAX_FALLBACKS:
            lanes = [lane for lane in lanes if restriction(lane.name) is None]
        fallback = race.settle(lanes)
        if fallback is None:
            return
        covered.add(restriction(fallback.name))


def _audit(race: Race, bench: Bench) -> None:
    """Check losers too, fastest first, while that costs next to nothing."""
    small = len(race.lanes) <= SMALL_FIELD
    deadline = bench.clock() * (1 + _AUDIT_SHARE) + _AUDIT_SECONDS
    for lane in sorted(race.running(), key=lambda lane: lane.seconds):
        if small:
            if lane.finalist or lane.seconds < _SLOWEST_AUDITED:
                race.verify(lane)
        elif bench.clock() + lane.seconds < deadline:
            race.verify(lane)
