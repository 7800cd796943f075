"""What a store needs of the SQLite library, and of the filesystem that holds its file."""

import sqlite3
from pathlib import Path

_OLDEST = (3, 35)  # the first with RETURNING
_NETWORK_FILESYSTEMS = frozenset(
    "9p afs beegfs ceph cifs fuse gfs2 glusterfs gpfs lustre nfs nfs4 ocfs2 panfs smb3 virtiofs wekafs".split()
)


def why_too_old() -> str | None:
    if sqlite3.sqlite_version_info >= _OLDEST:
        return None
    found, needed = (".".join(map(str, version)) for version in (sqlite3.sqlite_version_info, _OLDEST))
    return f"this Python has SQLite {found}, and a store needs {needed} or later; use another Python, or PostgreSQL"


def is_on_a_network(file: Path) -> bool:
    """Other hosts may open it then. Any FUSE mount counts, but for a container's own layers."""
    import psutil  # the doctor loads this module without the server extra

    file = file.resolve()
    mounts = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    kind = next((mounts[path] for path in (file, *file.parents) if path in mounts), "")
    return kind.partition(".")[0] in _NETWORK_FILESYSTEMS and kind != "fuse.fuse-overlayfs"
