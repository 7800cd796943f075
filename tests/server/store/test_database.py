"""Opening a database: its URL, SQLite's release, and the filesystem."""

import sqlite3
from types import SimpleNamespace
from urllib.parse import quote

import psutil
import pytest
import sqlalchemy as sa

import shapetune as st
from shapetune.cli.main import main
from shapetune.server.store import database, sqlite_support
from shapetune.server.store.urls import postgresql_name, read_url
from shapetune.tools import doctor
from tests.sets import kernel, make_set, run


@pytest.mark.parametrize(
    ("url", "user", "password", "options"),
    [
        ("postgresql://u:p@ss:w@h:1/d", "u", "p@ss:w", {"host": "h", "port": "1"}),
        ("postgres://u@server:a/b+c=?#@[::1]/d", "u@server", "a/b+c=?#", {"host": "::1"}),
        ("postgresql+psycopg://u:%40%25@/d?host=/run", "u", "@%", {"host": "/run"}),
        ("postgresql:///d?user=a@b&password=c@d", "", "c@d", {"user": "a@b"}),
        ("postgresql:///d?host=a:1&host=b:2", "", None, {"host": ("a:1", "b:2"), "target_session_attrs": "read-write"}),
        ("postgresql://a:1,b/d", "", None, {"host": "a,b", "port": "1,", "target_session_attrs": "read-write"}),
    ],
)
def test_a_url_is_read_and_prints_no_password(url, user, password, options):
    address = read_url(url)
    assert (address.username, address.password, address.database, address.query) == (user, password, "d", options)
    assert sa.make_url(address.render_as_string(hide_password=False)) == address
    assert not password or quote(password, safe="") not in str(address)
    assert not password or password not in postgresql_name(url)


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("postgresql://u:a@secret/b@h/d", "where the password ends"),
        ("postgresql://h:1/d?password=a@secret", "where the password ends"),
        ("postgresql://u:secret/d", "port that is not a number"),
        ("postgresql://u:secret%zz/d", "hosts cannot be read"),
        ("postgresql:///d?password=a&secret=b", "an & in the password"),
        ("postgresql://u:secret@h", "does not name the database"),
        ("mysql://u:a@b:secret@h/d", "must be sqlite:///FILE or postgresql"),
        ("host=h password=secret", "must be sqlite:///FILE or postgresql"),
    ],
)
def test_a_wrong_url_is_refused_without_being_quoted(url, cause):
    with pytest.raises(database.DatabaseError, match=cause) as refused:
        database.open_database(url)
    assert "secret" not in str(refused.value)


@pytest.mark.parametrize("line", ["jobs --database={}", "prune --data {}", "prune --dat={}", "{}"])
def test_a_misplaced_url_is_not_quoted(capsys, monkeypatch, line):
    monkeypatch.setattr("sys.argv", ["shapetune", *line.format("postgresql://u:secret@h/d").split()])
    with pytest.raises(SystemExit):
        main()
    assert "secret" not in capsys.readouterr().err


@pytest.mark.slow
def test_a_service_finds_the_live_one_of_several_hosts_and_logs_no_password(start_service, postgres_server, tmp_path):
    live = sa.make_url(postgres_server.new_database())
    hosts = ",".join(f"{quote(str(folder), safe='')}:5432" for folder in (tmp_path, live.query["host"]))
    url = f"postgresql://tester:hunter@secret@{hosts}/{live.database}"
    service = start_service(f"--database={url}", SHAPETUNE_LOG_LEVEL="debug", SHAPETUNE_LOG_FORMAT="json")
    assert run(service.client, make_set(kernel("k"))).winner
    with pytest.raises(database.DatabaseError, match="does not exist") as refused:
        database.open_database(f"{url}_absent")
    printed = f"{service.events()} {refused.value}"
    assert ("done" in printed, "hunter" in printed, "secret" in printed) == (True, False, False)


def test_an_old_sqlite_is_named(monkeypatch, tmp_path):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with pytest.raises(database.DatabaseError, match=r"SQLite 3\.34\.1, and a store needs 3\.35"):
        st.Store(data=tmp_path, create=True)
    assert doctor._sqlite() == ("broken", sqlite_support.why_too_old())


def test_a_store_has_a_write_ahead_log_only_on_a_local_filesystem(monkeypatch, tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "mounted")
    (tmp_path / "mounted").mkdir()
    for number, (kind, is_local) in enumerate([("ext4", True), ("nfs4", False), ("fuse.sshfs", False), ("xfs", True)]):
        mounts = {"/": "nfs" if is_local else "ext4", tmp_path / "mounted": kind, tmp_path / "mount": "cifs"}
        listed = [SimpleNamespace(mountpoint=str(path), fstype=fstype) for path, fstype in mounts.items()]
        monkeypatch.setattr(psutil, "disk_partitions", lambda all, listed=listed: listed)
        with st.Store(database=f"sqlite:///{tmp_path}/link/store.db", create=True) as store:
            store.create_token("read")
            assert database.has_write_ahead_log(store.engine) == is_local
            assert (tmp_path / "mounted/store.db-shm").exists() == is_local
            assert store.export(tmp_path / f"{number}.db")["tokens"] == number + 1
