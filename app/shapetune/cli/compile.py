"""`shapetune compile`."""

import json
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from importlib import metadata
from typing import Any

import click

from shapetune.cli import options, session
from shapetune.cli.arguments import read_shape, words_of
from shapetune.cli.failure import BAD_INPUT, Failure
from shapetune.cli.report import show_table
from shapetune.server.worker.dry_run import DryRun, Report
from shapetune.spec.properties import typical_gpu
from shapetune.tools.compiling import set_from
from shapetune.tuning.outcome import gist


@click.command("compile")
@click.argument("set_or_file")
@options.words
@options.dtype
@click.option("--arch", default="sm_90", help="Default: sm_90.")
@options.as_json
def compile_cuda(set_or_file: str, words: tuple[str, ...], dtype: str | None, arch: str, as_json: bool) -> None:
    """Compile a set's CUDA and Triton candidates with no GPU, and show what they use.

    The set, and the shape to compile for, are given as for tune.
    """
    with session.plain_errors():
        device, kernel_set = typical_gpu(arch), set_from(set_or_file)
        dry_run = DryRun(kernel_set, device, read_shape(kernel_set, words_of(words), dtype))
    if not dry_run.chosen:
        raise Failure(f"`requires` rules out every cuda candidate of {kernel_set.name} here", BAD_INPUT)
    languages, compilers = {candidate.kernel.language for candidate, _ in dry_run.chosen}, []
    try:
        if "cuda" in languages:
            from shapetune.devices.cuda import nvrtc

            compilers, arch = [nvrtc.version()], nvrtc.architecture(device.compute_capability)
        compiler = " and ".join(compilers + [f"Triton {metadata.version(name)}" for name in languages & {"triton"}])
    except metadata.PackageNotFoundError:
        raise Failure("Triton is missing; install it to compile a set's triton kernels") from None
    except RuntimeError:  # its bindings are there, and the library is not
        raise Failure("NVRTC is missing; this command needs shapetune's nvrtc, cuda12 or cuda13 extra") from None

    reports: list[Report] = []
    with session.progress() as progress:
        for report in dry_run.reports():
            reports.append(report)
            progress(f"compiling {len(dry_run.chosen)} candidates", len(reports), len(dry_run.chosen))
    if as_json:
        about = {"set": kernel_set.name, "version": kernel_set.version, "arch": arch, "compiler": compiler}
        extent = {"dims": dry_run.dims, "total": dry_run.total, "sampled": dry_run.is_sample}
        print(json.dumps(about | extent | {"candidates": list(map(asdict, reports))}, indent=2))
    else:
        shape = ", ".join(f"{name}={size}" for name, size in dry_run.dims.items())
        print(f"{kernel_set.name} for {arch} by {compiler}" + f", at {shape}" * bool(shape))
        _show(dry_run, reports)
    if failed := sum(report.status == "compile_error" for report in reports):
        raise Failure(f"{failed} of {len(reports)} candidates did not compile")


def _show(dry_run: DryRun, reports: list[Report]) -> None:
    show_table([row for report in reports for row in _rows(report)])
    print("Shared memory is in bytes a block; the stack, and spills stored/loaded, in bytes a thread.")
    counts = [f"{count} {status}" for status, count in Counter(report.status for report in reports).items()]
    if dry_run.is_sample:
        print(f"{', '.join(counts)}: a sample of the set's {dry_run.total:,} cuda candidates.")
    else:
        ruled_out = dry_run.total - len(reports)
        print(", ".join(counts + [f"{ruled_out} ruled out by `requires`"] * bool(ruled_out)) + ".")


def _rows(report: Report) -> Iterator[dict[str, Any]]:
    """One for each launch."""
    for index, launch in enumerate(report.launches or [None]):
        used = launch and launch.resources
        yield {
            "candidate": f"  then {launch.entry}" if launch and index else report.name,
            "dtype": ",".join(report.dtypes.values()),
            "packed": report.optimization_factor,
            "threads": launch and math.prod(launch.block),
            "registers": used and used.registers,
            "shared": used.shared_bytes + launch.dynamic_shared_bytes if launch and used else None,
            "stack": used and used.stack_bytes,
            "spills": used and f"{used.spill_store_bytes}/{used.spill_load_bytes}",
            "status": None if index else ": ".join(filter(None, [report.status, gist(report.detail or "")])),
        }
