"""`shapetune explain`."""

import argparse
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from shapetune import client as sdk
from shapetune.cli import session
from shapetune.cli.arguments import arguments_of, on_a_device, read_shape, words_of
from shapetune.cli.given_set import GivenSet
from shapetune.spec.problem.shapes import bind_named
from shapetune.tuning.key import format_key

_NAMED = 6


def run(options: argparse.Namespace) -> None:
    with session.plain_errors():
        words, given = words_of(options.arguments), GivenSet(options.set, options.version)
        with session.service(options.device) as (client, _):
            kernel_set = given.read(client)
            named = read_shape(kernel_set, words, options.dtype)
            problem = on_a_device(client, options.device, kernel_set, partial(bind_named, kernel_set, named=named))
            version = given.store(client)
            plan = client.plan(kernel_set.name, arguments_of(problem, named), device=options.device, version=version)
    print(plan.model_dump_json(indent=2) if options.json else "\n".join(_lines(kernel_set.name, plan, options.all)))


def _lines(name: str, plan: sdk.Plan, everything: bool) -> list[str]:
    def listed(heading: str, names: Sequence[str]) -> list[str]:
        shown = names if everything else names[:_NAMED]
        rest = [f"and {len(names) - len(shown)} more (--all lists them)"] * (len(names) > len(shown))
        return ["", heading, *(f"  {line}" for line in [*shown, *rest])]

    lines = [f"{name} at {format_key(plan.shape)} on {plan.device}", f"Key: {plan.key}"]
    if plan.groups:
        lines.append("Groups' priorities: " + ", ".join(f"{group} {rank}" for group, rank in plan.groups.items()))
    if plan.time_limit_us:
        lines.append(f"A checked candidate under {plan.time_limit_us:,.2f} us ends its round.")
    if plan.baselines:
        lines += listed("Baselines, always measured:", plan.baselines)
    for number, (names, is_searched) in enumerate(zip(plan.rounds, plan.searched, strict=True), 1):
        when = ", if all before it fail" * (number > 1)
        lines += listed(f"Round {number}, {'searched' if is_searched else 'raced whole'}{when}:", names)
    by_reason = defaultdict(list)
    for candidate, reason in plan.skipped.items():
        by_reason[reason].append(candidate)
    for reason, names in by_reason.items():
        lines += listed(f"Skipped ({reason}):", names)
    return lines + ["", "No candidate serves this shape."] * (not plan.rounds and not plan.baselines)
