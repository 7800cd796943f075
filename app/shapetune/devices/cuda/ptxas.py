"""What each kernel uses, read from the assembler's verbose log."""

import re

from shapetune.spec.recipe import Resources


def resources(log: str, ptx: str, symbol: str) -> Resources | None:
    """None if the log is not in the form that we know."""
    name = re.escape(symbol)
    usage = re.search(rf"entry function '{name}'.*?Used (\d+) registers([^\n]*)", log, re.DOTALL)
    frame = re.search(rf"properties for {name}\n\D*(\d+) bytes stack frame, (\d+) bytes spill stores, (\d+) bytes", log)
    if not usage or not frame:
        return None
    shared = re.search(r"(\d+) bytes smem", usage[2])
    bound = re.search(rf"\.entry {name}\([^{{;]*\.maxntid (\d+)", ptx)
    return Resources(
        registers=int(usage[1]),
        shared_bytes=int(shared[1]) if shared else 0,
        stack_bytes=int(frame[1]),
        spill_store_bytes=int(frame[2]),
        spill_load_bytes=int(frame[3]),
        max_threads=int(bound[1]) if bound else None,
    )


def without_report(log: str) -> str:
    """Only the errors and warnings."""
    return re.sub(r"(?m)^ptxas +(info|\.) .*\n?", "", log)
