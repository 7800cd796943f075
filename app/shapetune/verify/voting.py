"""With no reference, the result that most candidates give is taken as right."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

from shapetune.verify.trial import Trial

_MOST_VOTERS = 12


class Origin(NamedTuple):
    family: Hashable  # shared by closures of one factory, and by instances of one class
    member: Hashable  # shared only by one function under several names, and by its partials


@dataclass
class Ballot:
    """With a majority, the trial is left following `oracle`. Without one, `split` says how two voters differ."""

    voted: list[str]
    oracle: str | None = None
    dissent: dict[str, str] = field(default_factory=dict)
    split: dict[str, str] = field(default_factory=dict)


@dataclass(eq=False)
class _Group:
    members: list[str]
    has_standing: bool
    against: dict[str, dict[str, str]] = field(default_factory=dict)  # how each of the rest differs
    random: frozenset[str] = frozenset()


def vote(
    trial: Trial[Any],
    functions: Mapping[str, Any],
    origins: Mapping[str, Origin],
    has_standing: Callable[[], bool] = lambda: True,
    may_be_random: bool = False,
) -> Ballot:
    """A function that raises has no vote. `has_standing` says whether the result that the trial now follows may be
    the majority's: one that has overflowed is no rival to one that has not. Functions that `may_be_random` draw
    from a seed, so each agrees with itself: what they have no majority on is left out."""
    again = partial(vote, trial, functions, origins, has_standing, may_be_random)
    left_out = set(trial.left_out)
    pending, groups = voters(origins), []
    while pending:
        first, *pending = pending
        if group := _group_around(trial, first, pending, functions, has_standing):
            groups.append(group)
            pending = [name for name in pending if name in group.against]
        trial.left_out = set(left_out)
    if len(groups) > 1 and all(group.random for group in groups[:-1]) and _is_random_too(trial, groups, functions):
        trial.left_out = left_out.union(*(group.random for group in groups))
        return again()

    ballot = Ballot([name for group in groups for name in group.members])
    standing = [group for group in groups if group.has_standing] or groups
    winner = _majority(standing, {name: origins[name] for name in ballot.voted})
    if winner is None:
        if len(groups) > 1:
            other = groups[1].members[0]
            faults = groups[0].against[other]
            ballot.split = {label: f"{other} against {groups[0].members[0]}: {w}" for label, w in faults.items()}
        if may_be_random and ballot.split.keys() - trial.left_out:
            trial.left_out |= ballot.split.keys()
            return again()
        return ballot
    ballot.oracle = winner.members[0]
    if trial.oracle is not functions[ballot.oracle] or len(groups) > 1:
        trial.follow(functions[ballot.oracle], is_peer=True)
    for name in (name for name in ballot.voted if name not in winner.members):
        if words := winner.against.get(name) or _faults(trial, functions[name]):
            ballot.dissent[name] = f"{next(iter(words.values()))}, as the majority has it"
    return ballot


def _group_around(
    trial: Trial[Any], first: str, rest: list[str], functions: Mapping[str, Any], has_standing: Callable[[], bool]
) -> _Group | None:
    """One result is held at a time, however many different ones there are."""
    known = frozenset(trial.left_out)
    try:
        trial.follow(functions[first], is_peer=True)
    except MemoryError:
        raise
    except Exception:
        return None
    group = _Group([first], has_standing())
    for name in rest:
        faults = _faults(trial, functions[name])
        if random := frozenset(trial.left_out - known):  # it agrees with nobody, itself included
            words = {label: f"{label} differs from run to run" for label in random}
            return _Group([first], group.has_standing, dict.fromkeys(rest, words), random)
        if faults:
            group.against[name] = faults
        elif faults is not None:
            group.members.append(name)
    return group


def _is_random_too(trial: Trial[Any], groups: list[_Group], functions: Mapping[str, Any]) -> bool:
    """The last group had nobody left to differ from, which is when randomness shows."""
    before = set(trial.left_out)
    _faults(trial, functions[groups[0].members[0]])
    is_random, trial.left_out = trial.left_out != before, before
    return is_random


def _faults(trial: Trial[Any], function: Any) -> dict[str, str] | None:
    """None if it raises."""
    try:
        return trial.faults(function)
    except MemoryError:
        raise
    except Exception:
        return None


def _majority(groups: list[_Group], origins: Mapping[str, Origin]) -> _Group | None:
    """Variants of one function are likely to share its faults, so they share one vote. Only when that gives
    no majority does each distinct variant count."""
    for voter in (attrgetter("family"), attrgetter("member")):
        shares = Counter(map(voter, origins.values()))
        votes = {group: sum(1 / shares[voter(origins[name])] for name in group.members) for group in groups}
        if winners := [group for group in groups if votes[group] > sum(votes.values()) / 2 + 1e-9]:
            return winners[0]
    return None


def voters(origins: Mapping[str, Origin]) -> list[str]:
    """Of many candidates only some vote: every distinct function first, then an even spread of the rest."""
    names = list(origins)
    firsts = list({origins[name].family: name for name in reversed(names)}.values())[::-1]
    spread = names[:: math.ceil(len(names) / _MOST_VOTERS)]
    return list(dict.fromkeys(firsts + spread))[:_MOST_VOTERS]
