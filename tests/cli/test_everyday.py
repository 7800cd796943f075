"""The commands for writing a set, looking around, and changing what is served."""

import json

import pytest

import shapetune as st
from tests.server.api.test_control import napping, two_speeds
from tests.server.sandbox.test_confinement import WITHOUT_LANDLOCK
from tests.sets import EXAMPLES, kernel, make_set, python, run


def test_init_makes_a_set_that_checks_and_tunes(connected, tmp_path):
    advice = connected("init", "my-op").stdout.splitlines()[-1].split()
    assert "my-op is valid" in connected("check", "my-op/my-op.toml").stdout
    assert "Winner: " in connected(*advice[1:]).stdout
    (tmp_path / "my-op/my-op.c").write_text("edited")
    assert "exists already" in connected("init", "my-op").stderr
    assert (tmp_path / "my-op/my-op.c").read_text() == "edited"
    assert connected("init", "two words").returncode == 2


@pytest.mark.parametrize(
    ("suffix", "old", "new", "message"),
    [
        ("toml", 'entry = "kernel"', 'entry = "kernel', "(at line {line}, "),
        ("toml", "cdiv(N, BLOCK * ITEMS)", "cdiv(N, BLOCK", "line {line}: tunables[1].grid[0]: "),
        ("toml", "return scale * x", "return scale *", "reference: line 2 of its source"),
        ("toml", "anchor(N)", "anchor(M)", "key.N: unknown name 'M'"),
        ("c", "long i = 0;", "long i = zero;", "source:{line}:"),
        ("cu", "item++", "items++", "source({line}): error"),
    ],
)
def test_check_names_the_place_of_a_mistake(tmp_path, suffix, old, new, message):
    file = st.init_set(tmp_path / "op")
    assert st.check_set(file).errors == ()
    edited = file.with_suffix(f".{suffix}")
    text = edited.read_text()
    edited.write_text(text.replace(old, new, 1))
    (error,) = st.check_set(file).errors
    assert message.format(line=text[: text.index(old)].count("\n") + 1) in error


def test_check_runs_nothing_and_passes_the_examples(shapetune, tmp_path):
    (tmp_path / "set.json").write_text(
        json.dumps(make_set(python(f"open({str(tmp_path / 'ran')!r}, 'w')\ndef f(x): pass", "p")))
    )
    assert (st.check_set(tmp_path / "set.json").errors, (tmp_path / "ran").exists()) == ((), False)
    assert all(st.check_set(file).errors == () for file in EXAMPLES.glob("*/*.toml"))
    (tmp_path / "set.json").write_text('{\n "name": "a",\n}')
    done = shapetune("check", "set.json", "--json")
    assert (done.returncode, "line 3" in json.loads(done.stdout)["errors"][0]) == (2, True)


def test_doctor_tells_what_is_absent_from_what_is_broken(shapetune, service):
    def states(done):
        return {finding["part"]: finding["state"] for finding in json.loads(done.stdout)}

    found = states(shapetune("doctor", "--json", CXX="no-such-compiler"))
    assert [found[part] for part in ("C compiler", "C++ compiler", "NVRTC", "service")] == [
        "ok",
        "absent",
        "ok",
        "absent",
    ]
    done = shapetune("doctor", "--json", prefix=WITHOUT_LANDLOCK, SHAPETUNE_URL=service.url, SHAPETUNE_TOKEN="wrong")
    assert (done.returncode, states(done)["CPU, confined"], states(done)["service"]) == (1, "broken", "broken")


def test_explain_gives_the_rounds_and_the_reasons_and_changes_nothing(connected, client, tmp_path):
    tunables = [
        kernel("library", baseline=True),
        kernel("big", params={"A": list(range(200))}, groups={"first": 0}),
        kernel("by4", requires=["N % 4 == 0"], groups={"first": 0}),
        kernel("late", groups={"last": 0}),
    ]
    document = make_set(*tunables, groups={"first": {"priority": "N // 5"}, "last": {}})
    current = client.register(document | {"tunables": [kernel("k")]})
    (tmp_path / "set.json").write_text(json.dumps(document))
    text = connected("explain", "set.json", "x=10", "--device=cpu").stdout
    for part in [
        "Key: N=10",
        "first 2, last 0",
        "measured:\n  library",
        "Round 1, searched:",
        "194 more",
        "fail:\n  late",
        "(requires N % 4 == 0):\n  by4",
    ]:
        assert part in text
    assert (client.get_set(current.name).version, client.jobs(current.name)) == (current.version, [])


def test_a_file_is_current_only_once_it_has_tuned(connected, client, tmp_path):
    document = make_set(kernel("first"), requires=["N != 7"])
    name = document["name"]

    def given(tunable, command, *arguments):
        (tmp_path / "set.json").write_text(json.dumps(document | {"tunables": [tunable]}))
        return connected(command, "set.json", "--device=cpu", *arguments)

    for line in ("tune x=oops", "tune N=7", "tune N=8 --seconds=0", "tune N=8 --device=gpu", "sweep N=7", "explain"):
        assert given(kernel("first"), *line.split()).returncode == 2, line
    with pytest.raises(st.NotFound):
        client.get_set(name)

    first, wrong = run(client, document, size=8).version, kernel("wrong", "")
    for line, code in [("tune x=oops", 2), ("tune x=8", 1), ("sweep N=8", 1), ("sweep N=9 --detach", 0)]:
        done = given(wrong, *line.split())
        assert (done.returncode, client.get_set(name).version) == (code, first), done.stderr
    assert "is not the current version" in done.stderr
    for tunable, line in [("second", "sweep --tuned-in=previous"), ("third", "tune N=8")]:
        replaced = client.get_set(name).version
        assert given(kernel(tunable), *line.split()).returncode == 0
        assert (client.winner(name, "N=8").name, client.get_set(name, version="previous").version) == (
            tunable,
            replaced,
        )


@pytest.mark.parametrize(
    "line",
    ["M=8 K=4 N=1.6e1 T=float64", "a=8x4 N=16 --dtype=float64", "a=(8,4):float64 b=4x16", "c=8x16 K=4 T=float64"],
)
def test_a_shape_is_given_by_dimensions_or_arrays_alike(connected, line):
    done = connected("explain", "matmul", "--device=cpu", "--json", *line.split())
    assert json.loads(done.stdout)["shape"] == {"M": 8, "K": 4, "N": 16, "T": "float64"}, done.stderr


def test_what_is_listed_can_be_shown_and_changed(connected, client):
    job = run(client, two_speeds(description="\x1b[2J[red]"))
    name, cpu = job.set, "--device=cpu"
    for arguments, part in [
        (["devices"], job.device),
        (["devices", "cpu"], "peak_bytes"),
        (["sets", "--limit=1000"], name),
        (["sets", name], " [2J[red]"),
        (["sets", name, "--versions"], "current"),
        (["pin", name, "N=100", "slow", cpu], "Pinned slow"),
        (["winners", name, cpu], "pinned"),
        (["unpin", name, "N=100", cpu], "Unpinned slow"),
        (["winners", name, "N=100", cpu], job.job),
        (["jobs", f"--set={name}"], job.job),
        (["jobs", job.job], "wrong_result"),
        (["cancel", job.job], "is done"),
        (["retune", name, cpu], "Done: 1 done"),
        (["invalidate", name, "--all", cpu], "dropped: 1"),
        (["misses", name, cpu], "N=100"),
        (["changes", name], "invalidate"),
    ]:
        done = connected(*arguments)
        assert (done.returncode, part in done.stdout) == (0, True), (arguments, done.stdout, done.stderr)
    page = connected("changes", name, "--json", "--limit=2", "--offset=1")
    assert ([change["action"] for change in json.loads(page.stdout)], page.stderr) == (
        ["retune", "unpin"],
        "There are more: --offset 3\n",
    )
    for arguments, code in [
        (["winners", name, "N=100", cpu], 1),
        (["jobs", "none"], 2),
        (["invalidate", name], 2),
        (["rollback", name], 2),
    ]:
        done = connected(*arguments)
        assert (done.returncode, done.stderr.count("\n")) == (code, 1), done.stderr


def test_compare_fails_a_slower_file_and_leaves_the_current_version(connected, client, tmp_path):
    document = make_set(napping(15))
    current = run(client, document).version
    for milliseconds, options, code in [(45, [], 3), (45, ["--tune"], 1), (2, ["--tune"], 0)]:
        (tmp_path / "new.json").write_text(json.dumps(document | {"tunables": [napping(milliseconds)]}))
        done = connected("compare", "new.json", "--device=cpu", *options)
        assert done.returncode == code, done.stdout + done.stderr
    assert client.get_set(document["name"]).version == current
    connected("register", "new.json")
    assert "faster" in connected("compare", document["name"], "--device=cpu").stdout
    assert current in connected("rollback", document["name"]).stdout


def test_the_sdk_compiles_a_set_and_runs_a_service_of_its_own(tmp_path):
    file = st.init_set(tmp_path / "op")
    reports = st.compile_set(file, "sm_80", {"x": st.Shape([4096])})
    assert (len(reports), reports[0].status, reports[0].launches[0].grid) == (9, "compiled", (32,))
    with st.embedded("cpu") as client:
        assert client.tune(client.register(file).name, x=st.Shape([100])).winner
    with st.Client(client.url) as later, pytest.raises(st.Unavailable):
        later.devices()
