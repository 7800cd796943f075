"""Tokens, moving a store, and pruning it."""

import json

import numpy as np
import pytest
import sqlalchemy as sa

import shapetune as st
from shapetune.server.store import database
from shapetune.server.store.models import Base
from tests.service_process import eventually
from tests.sets import CRASH, kernel, make_set, run, start_job

HEARTBEATS = ("served_at", "uploads_served_at")  # which a live worker moves on


def contents(url):
    engine = database.open_database(url)
    with engine.connect() as connection:
        tables = (table for table in Base.metadata.sorted_tables if table.name not in ("workers", "revision"))
        lasting = {
            table.name: sa.select(*(column for column in table.c if column.name not in HEARTBEATS)).where(
                table.c.get("expires_at", sa.null()).is_(None)
            )
            for table in tables
        }
        rows = {name: sorted(map(repr, connection.execute(query))) for name, query in lasting.items()}
    engine.dispose()
    return rows


def test_token_create_prints_the_token_alone(shapetune, start_service, tmp_path):
    data = f"--data={tmp_path}/own/data"
    made = shapetune("token", "create", "--scope", "read", "--name", "[red]dashboard", data)
    (token,) = made.stdout.splitlines()
    service = start_service(devices=None)
    with st.Client(service.url, token) as client:
        assert client.get_set("matmul")
        (listed,) = json.loads(shapetune("token", "list", "--json", data).stdout)
        assert (listed["scope"], listed["revoked_at"]) == ("read", None)
        assert token not in (table := shapetune("token", "list", data).stdout) + made.stderr
        assert "[red]dashboard" in table
        assert shapetune("token", "revoke", listed["id"], data).returncode == 0
        eventually(
            lambda: service.http.get("/v1/devices", headers={"Authorization": f"Bearer {token}"}).status_code == 401
        )
    assert shapetune("token", "revoke", "nobody", data).returncode == 2


def test_an_import_brings_tokens_only_when_asked(shapetune, tmp_path):
    with st.Store(data=tmp_path / "theirs", create=True) as theirs:
        identifier, _ = theirs.create_token("publish")
        theirs.export(tmp_path / "theirs.db")
    for options, expected in [([], []), (["--tokens"], [identifier])]:
        done = shapetune("import", str(tmp_path / "theirs.db"), f"--data={tmp_path / 'ours'}", *options)
        assert (done.returncode, "--tokens" in done.stderr) == (0, not options)
        with st.Store(data=tmp_path / "ours") as ours:
            assert [token["id"] for token in ours.tokens()] == expected
    assert shapetune("import", "--list", "--tokens").returncode == 2


@pytest.mark.slow
def test_a_store_moves_to_another_database_and_back_without_loss(shapetune, start_service, database_url, tmp_path):
    service, origin = start_service(), f"sqlite:///{tmp_path}/own/data/shapetune.db"
    document = make_set(kernel("k"), kernel("crash", CRASH), description="naïve \0 '; --")
    name, own_matmul = document["name"], service.client.register(make_set(kernel("mine")) | {"name": "matmul"})
    winner = run(service.client, document).winner
    service.client.sweep(name, grid={"N": [1, 2]})
    st.Tuner(service.client).execute(st.TunableSet("functions", len, [np.negative]), np.ones(3))
    token = shapetune("token", "create", "--scope=tune", f"--database={origin}").stdout.strip()
    service.stop()
    service = start_service(devices=None)
    waiting = start_job(service, document, size=7)
    assert shapetune("export", "live.db", f"--data={service.data}").returncode == 0
    service.client.cancel(waiting)
    service.stop()
    tested_elsewhere = {"changes", "imported_tunes", "passed_checks", "rejections", "uploads", "upload_chunks"}
    tested_elsewhere |= {"invalidated_results", "leases", "updates", "predictors"}
    assert {table for table, rows in contents(origin).items() if not rows} <= tested_elsewhere

    for arguments in (
        ["export", "a.db", origin],
        ["import", "a.db", database_url],
        ["import", "a.db", database_url],
        ["export", "b.db", database_url],
        ["import", "b.db", f"sqlite:///{tmp_path}/back.db"],
    ):
        done = shapetune(*arguments[:2], f"--database={arguments[2]}", *["--tokens"] * (arguments[0] == "import"))
        assert done.returncode == 0, done.stderr
    assert contents(origin) == contents(database_url) == contents(f"sqlite:///{tmp_path}/back.db")
    assert (tmp_path / "a.db").stat().st_mode & 0o077 == 0

    running = start_service(folder="running")
    assert shapetune("import", "live.db", "--tokens", f"--data={running.data}").returncode == 0
    with st.Client(running.url, token) as client:
        assert client.winner(name, "N=100") == winner
        assert (client.kernel(name, on_miss="fail")(np.ones(100, "float32")) == 2).all()
        assert client.get_set("matmul").version == own_matmul.version
        assert client.job(waiting, wait=60).status == "done"


def test_a_bad_file_or_a_missing_store_is_named_and_nothing_is_lost(shapetune, tmp_path):
    assert "there is no store at" in shapetune("export", "out.db").stderr
    shapetune("token", "create", "--scope=read")
    assert shapetune("export", "out.db").returncode == 0
    whole = (tmp_path / "out.db").read_bytes()
    (tmp_path / "cut.db").write_bytes(whole[: len(whole) // 2])
    (tmp_path / "text.db").write_text("M,N\n")
    for arguments, message in [
        (["export", "out.db"], "exists already"),
        (["export", "no/folder.db"], "cannot write"),
        (["import", "absent.db"], "there is no file"),
        (["import", "cut.db"], "not a whole export"),
        (["import", "text.db"], "not a whole export"),
        (["prune", "--older-than=nan"], "a number of days"),
    ]:
        done = shapetune(*arguments)
        assert (done.returncode, message in done.stderr, "Traceback" in done.stderr) == (2, True, False), done.stderr
    assert (tmp_path / "out.db").read_bytes() == whole


def test_pruning_keeps_what_is_served(shapetune, start_service, database_url):
    client, option = start_service(f"--database={database_url}").client, f"--database={database_url}"
    old = make_set(kernel("old", before="int old;"))
    first, name = run(client, old), old["name"]
    replaced = run(client, old | {"tunables": [kernel("new")]})
    kept = client.tune(name, x=st.Shape([100]), force=True)
    sweep = client.sweep(name, grid={"N": [100]})
    before = contents(database_url)
    for arguments in (["--versions"], ["--versions", "--older-than=0", "--dry-run"]):
        assert shapetune("prune", *arguments, option).returncode == 0
        assert {**contents(database_url), "misses": 0} == {**before, "misses": 0}

    assert shapetune("prune", "--older-than=0", option).returncode == 0
    for gone in (lambda: client.job(replaced.job), lambda: client.get_sweep(sweep.sweep)):
        with pytest.raises(st.NotFound):
            gone()
    assert client.winner(name, "N=100", version=first.version) == first.winner
    assert client.job(first.job).candidates

    assert shapetune("prune", "--older-than=0", "--versions", option).returncode == 0
    with pytest.raises(st.NotFound):
        client.job(first.job)
    after = contents(database_url)
    assert (len(after["binaries"]), len(after["winners"]), first.version in str(after | {"changes": 0})) == (
        1,
        1,
        False,
    )
    assert client.job(kept.job).candidates
    assert (client.kernel(name, on_miss="fail")(np.ones(100, "float32")) == 2).all()
    assert client.tune(name, x=st.Shape([5])).winner
