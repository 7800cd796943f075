"""Results as tables. Names and logs go in as text, never as markup or escape codes."""

import os
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import Any

import click
from pydantic import BaseModel

from shapetune.cli.failure import printable
from shapetune.protocol.messages import Job, Searched, Shortlisted, Sweep, Swept, Winner
from shapetune.tuning.outcome import gist

_RANKED_ROWS = 12
_FAILED_ROWS = 8
_ENDINGS = {
    "settled": "the gains dried up",
    "budget": "the budget ran out",
    "exhausted": "that is all of them",
    "bound": "one met the bound",
}


def show_reply(reply: BaseModel, words: str, as_json: bool) -> None:
    print(reply.model_dump_json(indent=2) if as_json else printable(words))


def show_table(rows: Sequence[Mapping[str, Any]]) -> None:
    for line in _table(rows):
        print(line)


def show_job(job: Job, everything: bool) -> None:
    """Its ranking, why candidates failed, and its winner."""
    best = job.winner
    ranked = [c for c in job.candidates if c.time_us is not None]
    ranked.sort(key=lambda c: (not best or c.name != best.name, c.time_us))
    failed = [c for c in job.candidates if c.status.failed]
    if everything:
        shown = ranked + [c for c in job.candidates if c.time_us is None]
    else:
        shown = ranked[:_RANKED_ROWS] + failed[:_FAILED_ROWS]

    _say(f"{job.set} {job.key} on {job.device}, {job.cache} cache")
    rows = [
        {
            "#": place if candidate.time_us else None,
            "candidate": candidate.name,
            "time (us)": f"{candidate.time_us:,.2f}" if candidate.time_us else None,
            "ratio": f"{candidate.time_us / best.time_us:.2f}x" if candidate.time_us and best else None,
            "samples": candidate.samples or None,
            "status": candidate.status,
        }
        for place, candidate in enumerate(shown, 1)
    ]
    if lines := _table(rows, right=("#", "time (us)", "ratio", "samples")):
        _say(lines[0], bold=True)
    for line, candidate in zip(lines[1:], shown, strict=True):
        is_best = best is not None and candidate.name == best.name
        _say(line, "red" if candidate.status.failed else "green" if is_best else None, bold=is_best)

    listed = {candidate.name for candidate in shown}
    if rest := Counter(c.status for c in job.candidates if c.name not in listed):
        _say(f"Also {', '.join(f'{n} {status}' for status, n in rest.items())} (--all lists them).")
    for candidate in shown:
        if candidate.detail and (everything or candidate.status.failed):
            _say(f"{candidate.name}: {candidate.detail if everything else gist(candidate.detail)}")
    for rejection in job.rejections:
        _say(f"Rejected on {date(rejection.at)}: {rejection.summary}", "red")
    if job.search:
        _say(_searched(job.search))
    if job.shortlist:
        _say(_shortlisted(job.shortlist))
    if best and job.detail:
        _say(f"Note: {job.detail}")
    if best:
        _say(f"Winner: {best.name} ({', '.join(_facts(job, best))})", bold=True)


def _facts(job: Job, best: Winner) -> list[str]:
    judge = "the other configs" if job.set.endswith(".recorded") else "the reference"
    facts = [f"{best.time_us:,.2f} us", f"checked against {judge}"]
    facts += [f"{best.roofline:.0%} of the roofline"] if best.roofline else []
    facts += [f"{best.speedup:.2f}x the baseline's speed"] if best.speedup else []
    facts += [f"packed by {best.optimization_factor}"] if best.optimization_factor else []
    facts += ["on the arrays that were sent"] if job.has_data else []
    facts += ["since rejected"] if any(rejection.candidate == best.name for rejection in job.rejections) else []
    facts += ["pinned"] if best.pinned else []
    facts += ["from the store" if job.cached or not job.timings else f"tuned in {job.timings.total:.2f} s"]
    return facts


def show_sweep(sweep: Sweep, swept: Sequence[Swept]) -> None:
    _say(f"Sweep {sweep.sweep} of {sweep.set} on {sweep.device}")
    rows = [
        {
            "key": shape.key,
            "status": "stored" if shape.cached else shape.status,
            "time (us)": microseconds(shape.winner),
            "winner": shape.winner.name if shape.winner else gist(shape.detail or ""),
        }
        for shape in sorted(swept, key=lambda shape: [(type(v) is str, v) for _, v in sorted(shape.shape.items())])
    ]
    show_table(rows)
    counts = [f"{count} {status}" for status, count in sweep.counts.items()] or [sweep.detail or "nothing to tune"]
    counts += [f"{sweep.skipped} ruled out by the set"] if sweep.skipped else []
    _say(f"{sweep.status.capitalize()}: {', '.join(counts)}", bold=True)


def microseconds(winner: Winner | None) -> str | None:
    return f"{winner.time_us:,.2f}" if winner else None


def date(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds):%Y-%m-%d %H:%M:%S}"


def _searched(search: Searched) -> str:
    size = f"{'' if search.exact else 'about '}{search.candidates:,}"
    lessons = f", after {search.earlier_tunes} earlier tune{'s' * (search.earlier_tunes > 1)}" * bool(
        search.earlier_tunes
    )
    ending = f"; {_ENDINGS[search.stopped]}" if search.stopped else ""
    return f"Searched {search.evaluated:,} of {size} candidates ({100 * search.share:.3g}%){lessons}{ending}."


def _shortlisted(shortlist: Shortlisted) -> str:
    return (
        f"Timed a shortlist of {shortlist.timed} of {shortlist.candidates} candidates. Such shortlists lost "
        f"{shortlist.loss:.1%} on average in {shortlist.full_races} full races; --exhaustive races all."
    )


def _table(rows: Sequence[Mapping[str, Any]], right: Collection[str] = ()) -> list[str]:
    """The headings, and a line for each row. Plain columns stay quick at ten thousand rows, where Rich's do not."""
    if not rows:
        return []
    lines = [list(rows[0]), *([printable("" if cell is None else str(cell)) for cell in row.values()] for row in rows)]
    columns = zip(*lines, strict=True)
    layouts = [f"{'>' if column[0] in right else '<'}{max(map(len, column)) or ''}" for column in columns]
    return ["  ".join(map(format, line, layouts)).rstrip() for line in lines]


def _say(text: str, colour: str | None = None, bold: bool = False) -> None:
    """Click leaves the style out unless this goes to a terminal."""
    click.secho(printable(text), fg=None if os.environ.get("NO_COLOR") else colour, bold=bold)
