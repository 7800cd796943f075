import shutil
import subprocess
import threading
import time

import pytest

from shapetune import locks
from shapetune.server.worker.binary_cache import BinaryCache, CompileFailure
from shapetune.spec.recipe import Binary, Unit
from tests.server.sandbox.test_confinement import WITHOUT_LANDLOCK
from tests.server.worker.test_faults import start_job
from tests.service_process import eventually
from tests.sets import DOUBLE, by_name, dawdle, kernel, make_set, python, run, statuses


@pytest.mark.slow
def test_binaries_are_reused_across_shapes_and_restarts_but_not_across_compilers(start_service, tmp_path):
    document = make_set(kernel("k", dawdle("WAIT") + DOUBLE, params={"WAIT": [0, 10, 20]}))
    service = start_service()
    first = run(service.client, document, size=10)
    assert (first.timings.compiled, run(service.client, document, size=20).timings.compiled) == (3, 0)
    service.restart()
    assert run(service.client, document, size=30).timings.compiled == 0

    newer = tmp_path / "cc"
    newer.write_text(f'#!/bin/sh\n[ "$1" = --version ] && echo "cc 99.1" || exec {shutil.which("cc")} "$@"\n')
    newer.chmod(0o755)
    service.environment["CC"] = str(newer)
    service.restart()
    # At a new key, since an outdated winner is compiled for its own check before the tune starts counting.
    other = run(service.client, document, size=40)
    assert (other.cached, other.timings.compiled) == (False, 3)
    assert not run(service.client, document, size=10).cached
    assert other.device != first.device
    assert other.device.partition(".")[0] == first.device.partition(".")[0]
    assert service.client.ranking(document["name"], first.key, device=first.device).job == first.job


def test_a_batch_that_cannot_share_a_file_is_compiled_singly(client):
    hidden_name = "#define DECLARE(name) static int name##_value = K;\nDECLARE(my)"
    tunable = kernel("k", "if (my_value == K) " + DOUBLE, before=hidden_name, params={"K": list(range(8))})
    assert all(candidate.checked for candidate in run(client, make_set(tunable)).candidates)


def test_candidates_with_the_same_code_share_one_binary_and_one_measurement(client):
    job = run(client, make_set(kernel("k", before="// not compiled before", params={"UNUSED": [1, 2, 3]})))
    assert job.timings.compiled == 1
    assert by_name(job)["k[UNUSED=3]"].detail == "same code as k[UNUSED=1]"
    assert len({(c.status, c.time_us) for c in job.candidates}) == 1


def test_a_short_circuit_leaves_later_candidates_uncompiled(client, device):
    tunable = kernel("k", dawdle("WAIT") + DOUBLE, device, params={"WAIT": [10**6, *range(20)]})
    bounds = [{"ops_count": "N", "throughput": 1e6, "threshold": 0.5}]
    job = run(client, make_set(tunable, bounds=bounds), device)
    assert job.winner.name == "k[WAIT=0]"
    assert job.winner.roofline == pytest.approx(100 / job.winner.time_us, rel=1e-3)
    assert list(statuses(job).values()).count("unmeasured") == 19
    assert job.timings.compiled <= 2


def test_a_hopeless_run_is_stopped_early_in_a_large_field(client):
    waits = [10**6, *range(10**9, 10**9 + 10)]
    job = run(client, make_set(kernel("k", dawdle("WAIT") + DOUBLE, params={"WAIT": waits})))
    assert job.winner.params == {"WAIT": 10**6}
    assert all(c.detail.startswith("stopped after") for c in job.candidates[1:])


def test_the_cpu_is_not_timed_while_a_compiler_runs(service):
    with locks.compiling():
        job = start_job(service, make_set(kernel("k")))
        eventually(lambda: (progress := service.client.job(job).progress) and progress.entered)
        assert service.client.job(job, wait=0.5).status == "running"
    assert service.client.job(job, wait=30).status == "done"


@pytest.mark.slow
def test_a_busy_neighbour_does_not_change_who_wins(client):
    stop = threading.Event()

    def crowd():
        while not stop.is_set():
            hogs = [subprocess.Popen(["timeout", "0.04", "sh", "-c", "while :; do :; done"]) for _ in range(4)]
            [hog.wait() for hog in hogs]
            time.sleep(0.03)

    source = "double s = 1; for (int i = 0; i < ROUNDS; i++) s = s * 0.999 + x[0]; if (s == s) " + DOUBLE
    document = make_set(kernel("k", source, params={"ROUNDS": [5_000_000, 4_000_000, 6_000_000]}))
    thread = threading.Thread(target=crowd)
    thread.start()
    try:
        assert {run(client, document, size=size).winner.name for size in range(10, 14)} == {"k[ROUNDS=4000000]"}
    finally:
        stop.set()
        thread.join()


def test_the_binary_cache_is_bounded_and_survives_damage(tmp_path):
    units = [Unit("c", str(index), ()) for index in range(40)]
    cache = BinaryCache(tmp_path, "toolchain", max_bytes=200_000)
    for unit in units:
        cache.put(unit, Binary.of("c", unit.source.encode() * 10_000, ["f"]))
        cache.prune()
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) <= 200_000
    assert cache.get(units[0]) is None
    newest = cache.get(units[-1])
    assert newest.code == b"39" * 10_000

    (tmp_path / newest.digest).write_bytes(b"torn")
    assert BinaryCache(tmp_path, "toolchain", 200_000).get(units[-1]) is None


def test_the_binary_cache_keeps_sets_apart_and_forgets_a_full_disk(tmp_path):
    cache, unit = BinaryCache(tmp_path, "toolchain", 2**20), Unit("c", "", ())
    cache.for_set("one").put(unit, CompileFailure("error: expected ';'"))
    cache.for_set("two").put(unit, CompileFailure("cc1: error writing to .library", is_transient=True))
    assert cache.for_set("one").get(unit) == CompileFailure("error: expected ';'")
    assert cache.for_set("two").get(unit) is None


def test_only_a_real_want_of_space_has_a_job_tried_again(service, client):
    def waits(tunable):
        job = run(client, make_set(tunable, kernel("good")))
        assert job.winner.name == "good"
        return sum("the disk is full" in line and job.job in line for line in service.log.read_text().splitlines())

    assert waits(python("def f(x): raise ValueError('No space left on device')", "k")) == 0
    assert waits(python("import errno\ndef f(x): raise OSError(errno.ENOSPC, 'in any language')", "k")) == 2
    assert waits(kernel("k", before="#error No space left on device")) == 2


def test_a_compiler_that_is_killed_gets_another_try_and_leaves_no_record(start_service, tmp_path):
    """The stand-in for cc kills itself on as many compiles of the marked source as there are tickets."""
    (tickets := tmp_path / "tickets").mkdir()
    (wrapper := tmp_path / "cc").write_text(f"""#!/bin/sh
grep -qs marked source && for ticket in {tickets}/*; do rm "$ticket" 2>/dev/null && kill -9 $$; done
exec {shutil.which("cc")} "$@"
""")
    wrapper.chmod(0o755)
    client = start_service(CC=wrapper, prefix=WITHOUT_LANDLOCK).client
    for count, status in [(1, "measured"), (2, "compile_error")]:
        for index in range(count):
            (tickets / str(index)).touch()
        document = make_set(kernel("k", before=f"// marked {count}"))
        assert statuses(run(client, document)) == {"k": status}
        assert not list(tickets.iterdir())
    assert statuses(run(client, document, size=7)) == {"k": "measured"}
