"""`shapetune compare`."""

import argparse
from collections import Counter
from contextlib import ExitStack

from shapetune import client as sdk
from shapetune.cli import session
from shapetune.cli.failure import BAD_INPUT, FAILED, INCOMPLETE, Failure
from shapetune.cli.given_set import GivenSet
from shapetune.cli.report import microseconds, show_table
from shapetune.spec.files import names_a_file


def run(options: argparse.Namespace) -> None:
    with session.plain_errors(), ExitStack() as stack:
        if options.new and names_a_file(options.set):
            raise Failure("a file is the new version, so give at most the old one", BAD_INPUT)
        given = GivenSet(options.set, options.new)
        with session.progress() as progress:
            client, _ = stack.enter_context(session.service(options.device if options.tune else "none"))
            old = options.old or (client.get_set(given.name).version if given.is_a_file else "previous")
            comparison = client.compare(
                given.name,
                old,
                given.store(client),
                device=options.device,
                threshold=options.threshold / 100,
                tune=options.tune,
                on_progress=lambda sweep: progress(*session.sweep_stage(sweep)),
            )
    counts = Counter(key.verdict for key in comparison.keys)
    if options.json:
        print(comparison.model_dump_json(indent=2))
    else:
        print(f"{comparison.set}: from {comparison.old} to {comparison.new}")
        show_table([_row(key) for key in sorted(comparison.keys, key=lambda key: -(key.ratio or 0))])
    if counts["slower"]:
        raise Failure(f"{counts['slower']} of {counts.total()} keys are slower", FAILED)
    if not counts:
        raise Failure(f"version {comparison.old} has no winner to compare with", INCOMPLETE)
    if counts["missing"]:
        advice = "their tunes failed, or the set no longer takes them" if options.tune else "--tune tunes them"
        raise Failure(
            f"{counts['missing']} of {counts.total()} keys have no new winner at the same shape; {advice}", INCOMPLETE
        )


def _row(key: sdk.KeyComparison) -> dict[str, object]:
    times = {
        "old (us)": microseconds(key.old),
        "new (us)": microseconds(key.new),
        "ratio": key.ratio and f"{key.ratio:.2f}x",
    }
    return {"key": key.key, **times, "verdict": key.verdict, "new winner": key.new and key.new.name}
