"""What the pages of a version's source, and of two versions side by side, show."""

from collections import Counter
from typing import Any

import sqlalchemy as sa

from shapetune.protocol import messages
from shapetune.protocol.comparison import THRESHOLD, compare_keys
from shapetune.server.dashboard import source_files
from shapetune.server.dashboard.paging import page_of
from shapetune.server.dashboard.set_view import VERSIONS_OFFERED, choose
from shapetune.server.service.names import NameResolver
from shapetune.server.store import listings
from shapetune.spec.errors import SpecError
from shapetune.spec.kernel_set import KernelSet

_COMPARED = listings.Page(messages.MAX_SWEEP)


def source_view(kernel_set: KernelSet, page: int) -> dict[str, Any]:
    files = page_of(source_files.files_of(kernel_set.document), page)
    return {"kernel_set": kernel_set, "files": files, "most_lines": source_files.MOST_LINES}


def comparison_view(
    connection: sa.Connection,
    resolver: NameResolver,
    name: str,
    versions: tuple[str, str | None],
    device: str | None,
    page: int,
    files_page: int,
) -> dict[str, Any]:
    """`versions` are the old and the new. Unless one is named, the device is that with most of the old winners."""
    old = choose(connection, resolver, name, messages.Where(device, versions[0]))
    new = choose(connection, resolver, name, messages.Where(None, versions[1]))
    if old.place.kind != new.place.kind:
        raise SpecError("", "one version is a registered set's and the other is a client's functions")
    before, after = (
        listings.tuned_keys(connection, each.place.version, old.place.device, _COMPARED) for each in (old, new)
    )
    keys = sorted(compare_keys(before, after, THRESHOLD), key=lambda key: -(key.ratio or 0))
    changed = None
    if old.kernel_set and new.kernel_set:
        changed = page_of(source_files.differences(old.kernel_set.document, new.kernel_set.document), files_page)
    return {
        "old": old.place,
        "new": new.place,
        "served": old.served,
        "offered": [v for v in listings.versions(connection, name, VERSIONS_OFFERED) if v.kind == old.place.kind],
        "keys": page_of(keys, page),
        "verdicts": Counter(key.verdict for key in keys),
        "threshold": THRESHOLD,
        "most_keys": _COMPARED.limit if _COMPARED.limit in (len(before), len(after)) else None,
        "changed": changed,
        "most_lines": source_files.MOST_LINES,
    }
