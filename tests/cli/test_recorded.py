"""From a program with no edits to a lock file: `run --record`, `sweep --recorded`, `lock` and `run`."""

import importlib.util
import json
import re
import sys
from pathlib import Path

import pytest

from shapetune.client import recording
from tests.gpu import gpus
from tests.service_process import TOKEN, Service, eventually

DEVICE = "cuda" if gpus() else "cpu"
INTERPRETED = {} if gpus() else {"TRITON_INTERPRET": 1}
PROGRAM = [sys.executable, Path(__file__).with_name("recorded_program.py"), DEVICE]
pytestmark = [
    pytest.mark.cuda if gpus() else pytest.mark.slow,
    pytest.mark.skipif(not all(map(importlib.util.find_spec, ["torch", "triton"])), reason="needs PyTorch and Triton"),
]


@pytest.fixture
def fleet(tmp_path):
    with Service(tmp_path / "fleet", f"--devices={DEVICE}", "--unconfined", **INTERPRETED) as running:
        yield running


def succeeded(ran):
    assert ran.returncode == 0, ran.stderr
    return ran


def test_the_four_commands(shapetune, fleet, tmp_path):
    at_the_fleet = {"SHAPETUNE_URL": fleet.url, "SHAPETUNE_TOKEN": TOKEN}

    def sweep(*options):
        swept = succeeded(shapetune("sweep", "--recorded", "calls", "--json", *options, **at_the_fleet))
        return {row["set"]: row for row in json.loads(swept.stdout)}

    ran = succeeded(shapetune("run", "--record", "calls", "--indices", "--", *PROGRAM, **INTERPRETED))
    assert "0 tunes" in ran.stderr and "2 calls recorded" in ran.stderr and "0 cannot be replayed" in ran.stderr
    rows = sweep()
    assert [row["status"] for row in rows.values()] == ["done", "done"]
    (call,) = [call for call in recording.read(tmp_path / "calls") if call.set == "gated"]
    result = fleet.http.get("/v1/results", params=call.subject.model_dump()).json()
    failed = {re.search("short|crash", c["name"])[0]: c["status"] for c in result["candidates"] if "FAULT" in c["name"]}
    assert failed == {"short": "wrong_result", "crash": "runtime_error"} and result["checked"] == "agreement"
    assert result["digests"] == call.document["recorded"]["digests"] != []
    succeeded(shapetune("lock", "winners.lock", "--recorded", "calls", **at_the_fleet))

    elsewhere = {"XDG_CACHE_HOME": tmp_path / "elsewhere", "SHAPETUNE_ON_MISS": "fail", **INTERPRETED}
    ran = succeeded(shapetune("run", "--", *PROGRAM, SHAPETUNE_LOCK="winners.lock", **elsewhere))
    assert "2 hits, 0 tunes" in ran.stderr
    for name, config in json.loads(ran.stdout).items():
        assert rows[name]["winner"].startswith(f"BLOCK={config['BLOCK']},num_warps")

    jobs = len(fleet.client.jobs())
    assert [row["status"] for row in sweep().values()] == ["stored", "stored"] and len(fleet.client.jobs()) == jobs
    fleet.client.invalidate("gathered_sum", recording.read(tmp_path / "calls")[1].key)
    assert [row["status"] for row in sweep().values()] == ["stored", "done"]
    assert [row["status"] for row in sweep("--force").values()] == ["done", "done"]
    assert fleet.http.get("/v1/results", params=call.subject.model_dump()).json()["origin"] != result["origin"]


def test_a_miss_goes_to_a_worker_unless_it_would_take_indices_along(shapetune, fleet):
    program = (
        f"import runpy, shapetune.triton.dispatcher as d; main = runpy.run_path({str(PROGRAM[1])!r})['main']\n"
        f"for _ in range(2): main({DEVICE!r}); d._default_tuner().wait()"
    )
    settings = {"SHAPETUNE_URL": fleet.url, "SHAPETUNE_TOKEN": TOKEN, "SHAPETUNE_ON_MISS": "fallback", **INTERPRETED}
    ran = succeeded(shapetune("run", "--", sys.executable, "-c", program, **settings))
    assert " 1 tune," in ran.stderr  # one of `gated`'s configs would have killed the program
    assert [(job.set, job.status) for job in fleet.client.jobs()] == [("gated.recorded", "done")]
    eventually(lambda: fleet.client.winners("gathered_sum") and fleet.client.winners("gated"))


def test_what_no_worker_can_tune_is_named(shapetune, tmp_path):
    common = {"kind": "triton", "version": "1", "device": "cuda-none", "key": "(1)"}
    calls = [
        recording.RecordedCall(set="hooked", reason="its hook is odd", **common),
        recording.RecordedCall(set="stranded", document={"recorded": {"triton": "3.6.0"}}, **common),
    ]
    (tmp_path / "calls").write_text("\r\n".join(call.model_dump_json() for call in calls), "utf-8-sig")
    swept = shapetune("sweep", "--recorded", "calls", SHAPETUNE_DEVICES="none")
    assert re.search("hooked .* in process +its hook is odd", swept.stdout)
    assert re.search("stranded .* failed +no worker on cuda-none has Triton 3.6.0", swept.stdout)
    assert swept.returncode == 1 and "1 of 2 recorded keys have no winner" in swept.stderr
