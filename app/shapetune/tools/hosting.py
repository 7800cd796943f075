"""A service for one program."""

from collections.abc import Iterator
from contextlib import contextmanager

from shapetune.client import Client
from shapetune.client.embedded import embedded_service


@contextmanager
def embedded(device: str | None = None) -> Iterator[Client]:
    """A client of a service that runs until the block ends, on the store that `shapetune serve` would use. It runs
    your sets even where it cannot confine them. It uses every device, or only the `device` that you name: `cpu`,
    `cuda` for the first GPU, `cuda:2`, or an id."""
    with embedded_service(device) as address, Client(*address) as client:
        yield client
