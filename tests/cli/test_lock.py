"""`shapetune lock`, and programs that run from what it writes."""

import json
import subprocess
import sys
import uuid

import numpy as np
import pytest

import shapetune as st
from shapetune.client import recording
from shapetune.client.operations import sharing
from shapetune.formats.lock_file import read_lock
from shapetune.protocol import messages
from tests.client.test_following import NOWHERE, ONES, mark, marked, two_marks
from tests.client.test_functions import added, twice
from tests.client.test_kernel import Counting
from tests.service_process import TOKEN, clean_environment
from tests.sets import DOUBLE, kernel, make_set, run

# For each value: who ran at a locked key, at a key that the lock lacks, and for functions that it lacks.
RANK = """
import json, sys, numpy as np, shapetune as st

def first(x):
    return sum(range(300_000)) * 0 + x + 1e-15

def quick(x):
    return x + 0

def ran(value):
    marks = [round((float(double(np.full(n, value, "float32"))[0]) / value - 2) * 1e6) for n in (7, 100)]
    return [*marks, "first" if tuner.execute(functions, np.ones(3))[0] > 1 else "quick"]

client, functions = st.Client(), st.TunableSet(sys.argv[1] + "-functions", len, [first, quick])
double, tuner = client.kernel(sys.argv[1]), st.Tuner(client)
print(json.dumps([ran(float(value)) for value in sys.argv[2:]]))
"""


def succeeds(done):
    assert done.returncode == 0, done.stderr
    return done


def test_a_lock_has_winners_pins_checks_and_functions(client, connected, tmp_path, monkeypatch):
    job = run(client, two_marks(), size=7)
    client.pin(job.set, job.key, "slow", device="cpu")
    functions, long = st.TunableSet(f"a b/{uuid.uuid4().hex}", lambda x: "k" * 2000, [twice, added]), "k" * 2000
    st.Tuner(client).execute(functions, ONES)
    subject = messages.Subject(set=job.set, version=job.version, device=job.device, key=job.key)
    reports = [messages.FirstCall(candidate=name, signature="s", passed=name == "slow") for name in ("slow", "fast")]
    client.perform(sharing.report_checks(subject, reports))
    expected = st.Tuner(client).result(functions, long)
    client.close()  # which sends its passes

    assert "Keys: 2. Binaries: 1." in succeeds(connected("lock", "w.lock", job.set, functions.name)).stdout
    succeeds(connected("lock", "again.lock", functions.name, job.set))
    assert (tmp_path / "w.lock").read_bytes() == (tmp_path / "again.lock").read_bytes()
    records = read_lock(tmp_path / "w.lock").records
    of_functions, of_the_set = sorted((name for name in records if name.startswith("checks")), key=len, reverse=True)
    assert long in of_functions
    assert records[of_the_set]["passed"] == {"slow": ["s"]}
    assert [each["candidate"] for each in records[of_the_set]["rejections"]] == ["fast"]

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "empty"))
    monkeypatch.setenv("SHAPETUNE_LOCK", str(tmp_path / "w.lock"))
    assert mark(st.Client(NOWHERE).kernel(job.set, on_miss="fail")) == 4
    assert st.Tuner(on_miss="fail").result(functions, long) == expected


def test_a_recording_tunes_nothing_and_its_keys_are_locked(client, connected, tmp_path, monkeypatch):
    document = make_set(marked("k", 2.000002), key={"N": "anchor(N)"})
    name = run(client, document, size=7).set
    run(client, document, size=500)
    with monkeypatch.context() as patch:
        patch.setenv("SHAPETUNE_RECORD", str(tmp_path / "calls"))
        double = client.kernel(name, on_miss="fail")
        assert [mark(double), *(float(double(np.ones(size, "float32"))[0]) for size in (100, 101))] == [2, 2.0, 2.0]
    assert len(client.jobs(name)) == 2
    assert [(call.key, call.shape) for call in recording.read(tmp_path / "calls")] == [
        ("N=8", {"N": 7}),
        ("N=128", {"N": 100}),
    ]

    refused = connected("lock", "w.lock", "--recorded", "calls", "--complete")
    assert (refused.returncode, (tmp_path / "w.lock").exists()) == (3, False)
    done = succeeds(connected("lock", "w.lock", "--recorded", "calls", "--json"))
    assert f"no winner yet for {name} at N=128" in done.stderr
    assert [call["key"] for call in json.loads(done.stdout)["missing"]] == ["N=128"]
    records = read_lock(tmp_path / "w.lock").records
    assert [record.split()[-1] for record in records if record.startswith("winners")] == ["N=8"]

    hardware = recording.read(tmp_path / "calls")[0].device
    (tmp_path / "elsewhere").write_text((tmp_path / "calls").read_text().replace(hardware, "cuda-other"))
    succeeds(connected("lock", "moved.lock", "--recorded", "elsewhere", "--device", hardware))
    assert (tmp_path / "moved.lock").read_bytes() == (tmp_path / "w.lock").read_bytes()


def test_locks_merge_with_no_service_and_an_error_loses_no_file(client, connected, shapetune, tmp_path):
    names = [run(client, make_set(kernel("k"))).set for _ in range(2)]
    for file, sets in {"a.lock": names[:1], "b.lock": names[1:], "both.lock": names}.items():
        succeeds(connected("lock", file, *sets))
    succeeds(shapetune("lock", "a.lock", "--merge", "b.lock", "a.lock", SHAPETUNE_URL=NOWHERE))
    merged = (tmp_path / "a.lock").read_bytes()
    assert merged == (tmp_path / "both.lock").read_bytes()

    (tmp_path / "cut.lock").write_bytes(merged[:-20])
    (tmp_path / "serve.py").write_text("print(1)")
    for arguments, problem in [
        (["a.lock", "--merge", "b.lock", "cut.lock"], "cannot use the lock file cut.lock"),
        (["a.lock", "no-such-set"], "unknown set"),
        (["a.lock", "--device", "tpu"], "unknown device"),
        (["a.lock", client.register(make_set(kernel("k"))).name], "no winners to lock"),
        (["serve.py", names[0]], "is not a lock file"),
        (["no/folder.lock", names[0]], "cannot write no/folder.lock"),
    ]:
        done = connected("lock", *arguments)
        assert (done.returncode != 0, problem in done.stderr, "Traceback" in done.stderr) == (True, True, False)
    assert ((tmp_path / "a.lock").read_bytes(), (tmp_path / "serve.py").read_text()) == (merged, "print(1)")


def test_a_locked_program_asks_the_service_only_if_on_miss_says_so(client, service, connected, tmp_path, caplog):
    document = make_set(marked("k", 2.000002), args=[*make_set()["args"]], key={"N": "anchor(N)"})
    document["tunables"].append(marked("only_small", 2.000004, 0) | {"requires": ["N < 10"], "baseline": True})
    document["tunables"][0]["requires"] = ["N >= 10"]
    name = run(client, document, size=100).set
    succeeds(connected("lock", "w.lock", name))
    assert mark(client.kernel(name)) == 4  # so the service and the disk cache have it

    with st.Client(service.url, TOKEN, lock=tmp_path / "w.lock", transport=(transport := Counting())) as locked:
        assert [mark(locked.kernel(name)), mark(locked.kernel(document))] == [0, 0]
        with pytest.raises(st.NotTuned):
            locked.kernel(name, on_miss="fail")(ONES)
        assert transport.paths == []
        assert caplog.text.count(f"has no winner for {name} at N=8") == 1
        assert mark(locked.kernel(name, on_miss="wait")) == 4


def test_export_prints_a_header(client, connected):
    name = run(client, make_set(kernel("k"))).set
    prefix = f"shapetune_{name.replace('-', '_')}"
    assert (
        f"{prefix}_choose(long long arg_N, int *tuned)" in succeeds(connected("export", name, "--format=header")).stdout
    )


@pytest.mark.slow
def test_ranks_run_the_same_whatever_their_hosts_and_the_service_remember(client, service, connected, tmp_path):
    flawed = kernel("flawed", DOUBLE.replace("2 *", "2.000002f *") + "if (x[0] == 7) y[0] = -1;")
    job = run(client, make_set(flawed, marked("slow", 2.000004, 20_000), key={"N": "anchor(N)"}), size=7)

    def rank(host, *values, lock=True, url=service.url):
        settings = {"SHAPETUNE_URL": url, "SHAPETUNE_TOKEN": TOKEN} | ({"SHAPETUNE_LOCK": "w.lock"} if lock else {})
        command, env = [sys.executable, "-c", RANK, job.set, *map(str, values)], clean_environment(tmp_path / host)
        return json.loads(subprocess.check_output(command, env=env | settings, cwd=tmp_path))

    succeeds(connected("lock", "w.lock", job.set))
    expected = rank("fresh", 1, url=NOWHERE)
    assert expected == [[2, 2, "first"]]
    # This leaves a rejection and two more winners on that host's disk, and in the service.
    assert rank("used", 7, lock=False) == [[4, 4, "quick"]]
    assert rank("used", 1) == rank("another", 1) == expected
    assert rank("used", 1, 7) == [*expected, [4, 0, "first"]]  # a call that was once wrong there is always checked


@pytest.mark.slow
def test_with_no_service_running_the_store_gives_the_same_bytes(start_service, shapetune, tmp_path):
    service = start_service()
    run(service.client, make_set(kernel("k")))
    succeeds(shapetune("lock", "live.lock", SHAPETUNE_URL=service.url, SHAPETUNE_TOKEN=TOKEN))
    service.stop()
    succeeds(shapetune("lock", "local.lock", "--data", service.data))
    service.start()
    assert (tmp_path / "live.lock").read_bytes() == (tmp_path / "local.lock").read_bytes()
