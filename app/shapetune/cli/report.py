"""A finished job as a ranked table. Names and logs go in as text, never as markup or escape codes."""

from collections import Counter

from rich.console import Console
from rich.table import Table
from rich.text import Text

from shapetune.client import Job
from shapetune.tuning.outcome import gist

_RANKED_ROWS = 12
_FAILED_ROWS = 8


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
    if best:
        facts = [f"{best.time_us:,.2f} us", "checked against the reference"]
        facts += [f"{best.roofline:.0%} of the roofline"] if best.roofline else []
        facts += ["from the store" if job.cached or not job.timings else f"tuned in {job.timings.total:.2f} s"]
        console.print(_text(f"Winner: {best.name} ({', '.join(facts)})"), style="bold", soft_wrap=True)


def _text(text: str) -> Text:
    return Text("".join(c if c.isprintable() or c == "\n" else " " for c in text))
