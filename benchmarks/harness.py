"""What the benchmarks share: a fresh service, their options and their tables."""

import argparse
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from tests.service_process import Service


@contextmanager
def fresh_service(device, **environment):
    """Running and idle, with an empty store and an empty binary cache."""
    with (
        tempfile.TemporaryDirectory() as folder,
        Service(Path(folder), f"--devices={device}", "--unconfined", **environment) as service,
    ):
        time.sleep(0.5)
        yield service


def parser(description, device=True):
    options = argparse.ArgumentParser(description=description)
    if device:
        options.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    return options


def timed(function, *args, **options):
    started = time.perf_counter()
    result = function(*args, **options)
    return time.perf_counter() - started, result


def heading(title, *columns):
    print(f"\n{title}\n")
    row(*columns)
    row(*["---"] * len(columns))


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def describe(client):
    device = client.devices()[0]
    confinement = "confined" if device.confined else "unconfined"
    return f"{device.name}, {device.properties['cores']} cores, {confinement}"
