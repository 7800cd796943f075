"""A bad candidate costs only itself, and an accepted job ends."""

import sqlite3
from contextlib import closing

import psutil
import pytest

import shapetune as st
from tests.service_process import eventually
from tests.sets import (
    CRASH,
    DOUBLE,
    HANG,
    N,
    X,
    Y,
    by_name,
    dawdle,
    kernel,
    make_set,
    python,
    racing,
    run,
    sleeper,
    start_job,
    statuses,
)

WORKER, FORK_SERVER = "shapetune.server.worker", "shapetune.server.sandbox.fork_server"


def spinning(service):
    """The processes that are using a core now."""
    return [child for child in service.descendants(FORK_SERVER) if _is_spinning(child)]


def _is_spinning(process):
    try:
        return process.status() == psutil.STATUS_RUNNING and process.cpu_percent(0.2) > 30
    except psutil.NoSuchProcess:
        return False


def _is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.slow
def test_a_hang_leaves_no_process_and_is_not_paid_for_again_after_a_restart(start_service):
    service = start_service()
    document = make_set(kernel("spin", HANG), kernel("good"), timeout=2)
    first = run(service.client, document, size=100)
    assert statuses(first) == {"spin": "timeout", "good": "measured"}
    assert not spinning(service)
    service.restart()
    larger = run(service.client, document, size=200)
    assert by_name(larger)["spin"].detail.startswith("remembered from N=100")
    # At a smaller shape it might only have been slow, so it gets a short try.
    for options in ({"size": 50}, {"size": 100, "force": True}):
        job = run(service.client, document, **options)
        assert statuses(job) == statuses(first)
        assert "within 0.3 s" in by_name(job)["spin"].detail


def test_a_compile_that_does_not_end_fails_its_candidate_once(client):
    macros = "".join(f"#define M{i} M{i - 1} M{i - 1}\n" for i in range(1, 40))
    endless = f"#define M0\n{macros}#if BIG\nM39\n#endif"
    document = make_set(kernel("k", before=endless, params={"BIG": [0, 1]}), compile_timeout=1.5)
    job = run(client, document)
    assert statuses(job) == {"k[BIG=0]": "measured", "k[BIG=1]": "compile_error"}
    assert "compile_timeout of 1.5 s" in by_name(job)["k[BIG=1]"].detail
    assert run(client, document, size=7).timings.compiled == 0


@pytest.mark.slow
def test_runaway_memory_is_blamed_on_its_candidate(client):
    hog = kernel("hog", "for (;;) memset(*(void *volatile *)y = malloc(1 << 24), 1, 1 << 24);", flags=["-O0"])
    hog["source"] = "#include <stdlib.h>\n#include <string.h>\n" + hog["source"]
    job = run(client, make_set(hog, kernel("good"), timeout=100))
    assert statuses(job) == {"hog": "runtime_error", "good": "measured"}
    assert "GiB of memory" in by_name(job)["hog"].detail


@pytest.mark.parametrize(
    ("body", "words"),
    [("assert(n < 0);", "Assertion `n < 0' failed"), ("exit(7);", "exited with code 7"), ("close(3);" + DOUBLE, "it ")],
)
def test_however_a_kernel_ends_its_process_the_job_goes_on(client, body, words):
    includes = "#include <assert.h>\n#include <stdlib.h>\n#include <unistd.h>"
    job = run(client, make_set(kernel("bad", body, before=includes), kernel("good")))
    assert statuses(job) == {"bad": "runtime_error", "good": "measured"}
    assert words in by_name(job)["bad"].detail


def test_a_kernel_that_prints_disturbs_nothing(client):
    chatty = kernel("chatty", 'printf("{}\\n"); fputs("x", stderr);' + DOUBLE, before="#include <stdio.h>")
    assert run(client, make_set(chatty)).status == "done"


def test_a_damaged_index_is_blamed_on_the_candidate_that_wrote_it(client):
    args = [X, {"name": "at", "shape": ["N"], "dtype": "int32", "init": {"kind": "indices", "high": "N"}}, Y, N]
    gather, signature = "for (int i = 0; i < n; i++) y[i] = x[at[i]];", "float *x, int *at, float *y, int n"
    tunables = [
        kernel("vandal", gather + "at[0] = 1 << 30;", signature=signature),
        kernel("good", gather, signature=signature),
    ]
    job = run(client, make_set(*tunables, args=args, reference="def f(x, at): return x[at]"), size=10**5)
    assert statuses(job) == {"vandal": "wrong_result", "good": "measured"}


def test_a_crash_that_another_candidate_set_up_is_not_held_against_its_victim(client):
    plant = kernel("plant", 'setenv("TRAP", "1", 1);' + dawdle(10**5) + DOUBLE, before="#include <stdlib.h>")
    victim = kernel("victim", f'if (getenv("TRAP")) {{ {CRASH} }}' + DOUBLE, before="#include <stdlib.h>")
    assert run(client, make_set(plant, victim)).winner.name == "victim"


def test_overwriting_the_references_result_passes_no_wrong_kernel(client):
    source = """
import gc
def f(x, y):
    gc.unfreeze()
    y[...] = 0
    for trial in [o for o in gc.get_objects() if type(o).__name__ == "SetTrial"]:
        for expected in trial.expected.values():
            expected.output.numbers[...] = 0
"""
    job = run(client, make_set(python(source, "forger"), kernel("good")))
    assert statuses(job) == {"forger": "runtime_error", "good": "measured"}
    assert "overwritten" in by_name(job)["forger"].detail


def test_when_every_candidate_fails_the_job_says_why_and_is_not_run_again(client):
    document = make_set(kernel("empty", ""), kernel("broken", "syntax error"), kernel("wild", CRASH))
    job = run(client, document)
    assert (job.status, job.winner) == ("failed", None)
    assert statuses(job) == {"empty": "wrong_result", "broken": "compile_error", "wild": "runtime_error"}
    again = run(client, document)
    assert (again.job, again.status, again.cached, again.candidates) == (job.job, "failed", True, job.candidates)
    assert run(client, document, force=True).job != job.job
    assert client.winner(document["name"], job.key, device="cpu") is None


@pytest.mark.parametrize(
    ("reference", "words"),
    [
        ("def f(x): raise KeyError('oops')", "KeyError: 'oops'"),
        ("def f(x): pass", "left y unwritten"),
        ("def f(x):\n    x *= 2\n    return x", "changed x[0]"),
        (kernel("crashing", CRASH), "SIGSEGV"),
        (kernel("broken", "oops"), "oops"),
        ("def f(x): return (2 * x.reshape(-1, 4)).ravel()", "at N=65 (the key covers it"),
    ],
)
def test_a_broken_reference_fails_the_job_and_nothing_wins(client, reference, words):
    job = run(client, make_set(kernel("k"), reference=reference, key={"N": "anchor(N)"}))
    assert job.status == "failed"
    assert job.detail.startswith("the reference failed")
    assert words in job.detail


def test_cancelling_stops_the_kernel_and_frees_the_device(service):
    job = start_job(service, make_set(kernel("spin", HANG), timeout=1000))
    eventually(lambda: spinning(service))
    queued = start_job(service, make_set(kernel("spin", HANG), timeout=1000))
    assert [service.client.cancel(name).status for name in (queued, job)] == ["cancelled"] * 2
    assert run(service.client, make_set(kernel("next"))).status == "done"
    assert not spinning(service)
    assert service.client.job(job).status == "cancelled"


def test_a_job_outlives_its_worker_and_the_service(start_service):
    service = start_service()
    job = start_job(service, sleeper())
    racing(service, job)
    service.descendants(WORKER)[0].kill()
    assert service.client.job(job, wait=60).status == "done"

    job = start_job(service, sleeper())
    racing(service, job)
    children = service.descendants()
    service.process.kill()
    eventually(lambda: all(map(_is_gone, children)))
    service.restart()
    assert service.client.job(job, wait=60).status == "done"


@pytest.mark.slow
def test_a_job_that_keeps_killing_its_worker_fails(start_service):
    service = start_service()
    job = start_job(service, make_set(kernel("spin", HANG), timeout=1000))

    def workers():
        return [worker.pid for worker in service.descendants(WORKER)]

    for _ in range(3):
        runner = eventually(lambda: [p for p in spinning(service) if p.ppid() not in workers()])[0]
        racing(service, job)
        service.descendants(WORKER)[0].kill()
        eventually(lambda runner=runner: _is_gone(runner))
    ended = service.client.job(job, wait=60)
    assert (ended.status, ended.detail) == ("failed", "its worker died 3 times while running it")


def test_a_lost_fork_server_is_replaced(start_service):
    service = start_service()
    for fork_server in service.descendants(WORKER)[0].children():
        fork_server.kill()
        eventually(lambda fork_server=fork_server: _is_gone(fork_server))
    assert run(service.client, make_set(kernel("k"))).status == "done"


def test_an_inout_of_two_fifths_of_the_memory_is_refused_clearly(client):
    memory = next(d for d in client.devices() if d.kind == "cpu").properties["memory_bytes"]
    document = make_set(kernel("k"), args=[X | {"role": "inout"}], reference="def f(x): x *= 2")
    with pytest.raises(st.InvalidRequest, match=r"too large for the device: the arrays take [\d.]+ GiB"):
        run(client, document, size=memory // 10)


@pytest.mark.slow
def test_peaks_that_a_winner_shows_to_be_too_low_are_measured_again(start_service):
    service = start_service()
    service.stop()
    with closing(sqlite3.connect(service.data / "shapetune.db")) as store, store:
        store.execute("UPDATE devices SET properties = json_set(properties, '$.peak_ops', 1000, '$.peak_bytes', 1e18)")
    service.start()
    document = make_set(kernel("k"), bounds=[{"ops_count": "N", "throughput": "peak_ops", "threshold": 0}])
    assert run(service.client, document).winner.roofline > 100
    eventually(lambda: service.client.devices()[0].properties["peak_ops"] > 1e8)
    assert service.client.devices()[0].properties["peak_bytes"] == 1e18
    assert run(service.client, document, size=101).winner.roofline < 100
