"""The operations that list what a service has. With no `limit` they fetch every page."""

from shapetune.client.operations import Operation, pages, segment
from shapetune.protocol import messages


def sets(*, limit: int | None = None, offset: int = 0) -> Operation[list[messages.SetVersion]]:
    """Each set's current version, by name."""
    return (yield from pages(messages.SetVersion, "/v1/sets", limit, offset))


def versions(set: str, *, limit: int | None = None, offset: int = 0) -> Operation[list[messages.SetVersion]]:
    """A set's versions, the latest first."""
    return (yield from pages(messages.SetVersion, f"/v1/sets/{segment(set)}/versions", limit, offset))


def winners(
    set: str, *, device: str | None = None, version: str | None = None, limit: int | None = None, offset: int = 0
) -> Operation[list[messages.TunedKey]]:
    """The tuned keys of one version and device."""
    path = f"/v1/winners/{segment(set)}"
    return (yield from pages(messages.TunedKey, path, limit, offset, device=device, version=version))


def jobs(
    set: str | None = None,
    *,
    device: str | None = None,
    status: messages.JobStatus | None = None,
    limit: int | None = 100,
    offset: int = 0,
) -> Operation[list[messages.JobSummary]]:
    """The latest first."""
    return (yield from pages(messages.JobSummary, "/v1/jobs", limit, offset, set=set, device=device, status=status))


def changes(set: str | None = None, *, limit: int | None = 100, offset: int = 0) -> Operation[list[messages.Change]]:
    """Who changed what is served, the latest first."""
    return (yield from pages(messages.Change, "/v1/changes", limit, offset, set=set))
