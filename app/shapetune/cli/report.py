"""Results as tables. Names and logs go in as text, never as markup or escape codes."""

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from shapetune.cli.failure import printable
from shapetune.protocol.messages import Job, Searched, Sweep, Swept, Winner
from shapetune.tuning.outcome import gist

_RANKED_ROWS = 12
_FAILED_ROWS = 8
_ENDINGS = {
    "settled": "the gains dried up",
    "budget": "the budget ran out",
    "exhausted": "that is all of them",
    "bound": "one met the bound",
}


def show(console: Console, job: Job, everything: bool) -> None:
    best = job.winner
    ranked = [c for c in job.candidates if c.time_us is not None]
    ranked.sort(key=lambda c: (not best or c.name != best.name, c.time_us))
    failed = [c for c in job.candidates if c.status.failed]
    if everything:
        rows = ranked + [c for c in job.candidates if c.time_us is None]
    else:
        rows = ranked[:_RANKED_ROWS] + failed[:_FAILED_ROWS]

    console.print(_text(f"{job.set} {job.key} on {job.device}, {job.cache} cache"), soft_wrap=True)
    table = Table(box=None, pad_edge=False)
    for heading in ("#", "candidate", "time (us)", "ratio", "samples", "status"):
        table.add_column(heading, justify="left" if heading in ("candidate", "status") else "right", overflow="fold")
    for place, row in enumerate(rows, 1):
        timing = [str(place), f"{row.time_us:,.2f}"] if row.time_us else ["", ""]
        behind = f"{row.time_us / best.time_us:.2f}x" if row.time_us and best else ""
        style = "red" if row.status.failed else "bold green" if best and row.name == best.name else None
        table.add_row(timing[0], _text(row.name), timing[1], behind, str(row.samples or ""), row.status, style=style)
    if rows:
        console.print(table)

    listed = {row.name for row in rows}
    if rest := Counter(c.status for c in job.candidates if c.name not in listed):
        console.print(_text(f"Also {', '.join(f'{n} {status}' for status, n in rest.items())} (--all lists them)."))
    for row in rows:
        if row.detail and (everything or row.status.failed):
            console.print(_text(f"{row.name}: {row.detail if everything else gist(row.detail)}"), soft_wrap=True)
    for rejection in job.rejections:
        console.print(_text(f"Rejected on {date(rejection.at)}: {rejection.summary}"), style="red", soft_wrap=True)
    if job.search:
        console.print(_text(_searched(job.search)), soft_wrap=True)
    if best and job.detail:
        console.print(_text(f"Note: {job.detail}"), soft_wrap=True)
    if best:
        facts = [f"{best.time_us:,.2f} us", "checked against the reference"]
        facts += [f"{best.roofline:.0%} of the roofline"] if best.roofline else []
        facts += [f"{best.speedup:.2f}x the baseline's speed"] if best.speedup else []
        facts += [f"packed by {best.optimization_factor}"] if best.optimization_factor else []
        facts += ["on the arrays that were sent"] if job.has_data else []
        facts += ["since rejected"] if any(rejection.candidate == best.name for rejection in job.rejections) else []
        facts += ["pinned"] if best.pinned else []
        facts += ["from the store" if job.cached or not job.timings else f"tuned in {job.timings.total:.2f} s"]
        console.print(_text(f"Winner: {best.name} ({', '.join(facts)})"), style="bold", soft_wrap=True)


def show_sweep(console: Console, sweep: Sweep, swept: Sequence[Swept]) -> None:
    console.print(_text(f"Sweep {sweep.sweep} of {sweep.set} on {sweep.device}"), soft_wrap=True)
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
    console.print(_text(f"{sweep.status.capitalize()}: {', '.join(counts)}"), style="bold")


def show_table(rows: Sequence[Mapping[str, Any]]) -> None:
    """Plain columns, which stay quick at ten thousand rows."""
    lines = [[printable("" if cell is None else str(cell)) for cell in row.values()] for row in rows]
    lines = [list(rows[0]), *lines] if rows else []
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())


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


def _text(text: str) -> Text:
    return Text(printable(text))
