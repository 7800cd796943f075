"""What a child and all that it starts may use. Each offender stops by itself a little past the limit."""

import os
import re
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from shapetune.server.sandbox.limiter import MAX_DISK_BYTES, MAX_PROCESSES, MAX_THREADS
from tests.server.sandbox.test_confinement import require_confinement
from tests.server.worker.test_faults import FORK_SERVER, WORKER, _is_gone, start_job
from tests.service_process import eventually
from tests.sets import DOUBLE, by_name, kernel, make_set, python, run, statuses

HEADERS = "#define _GNU_SOURCE\n" + "".join(
    f"#include <{name}.h>\n"
    for name in "fcntl pthread sched stdio stdlib string sys/mman sys/prctl sys/wait time unistd".split()
)
THREADS = "static void *nap(void *p) { sleep(20); return 0; }\nstatic void *nothing(void *p) { return 0; }\n"
FILL = "memset(mmap(0, {0}, 3, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1, {0});"


@pytest.fixture(autouse=True)
def _confined(service):
    require_confinement(service)


def once(name, body, before="", **fields):
    """Right, but for what it does on its first run."""
    body = f"static int ran; if (!ran++) {{ {body} }}\n{DOUBLE}"
    return kernel(name, body, before=HEADERS + THREADS + before, **fields)


def violation(client, offender):
    job = run(client, make_set(offender, kernel("good"), timeout=30))
    assert statuses(job) == {offender["name"]: "runtime_error", "good": "measured"}
    return by_name(job)[offender["name"]].detail


def named(service, name):
    found = []
    for process in service.descendants():
        with suppress(psutil.NoSuchProcess):
            found += [process] if process.name() == name and not _is_gone(process) else []
    return found


@pytest.mark.parametrize(
    ("limit", "what", "start"),
    [
        (MAX_PROCESSES, "processes", "if (!fork()) _exit(sleep(20));"),
        (MAX_PROCESSES, "processes", "if (!fork()) { if (!fork()) sleep(20); _exit(0); } wait(0);"),
        (MAX_THREADS, "threads", "pthread_t t; pthread_create(&t, 0, nap, 0);"),
    ],
    ids=["children", "orphans", "threads"],
)
def test_processes_and_threads_are_stopped_at_their_limit(client, limit, what, start):
    loop = f'for (int i = 1; i <= {limit + 20}; i++) {{ {start} fprintf(stderr, "%d ", i); }}'
    detail = violation(client, once("many", loop))
    assert detail.startswith(f"it had over {limit} {what}")
    assert limit / 2 < int(detail.split()[-1]) <= limit


@pytest.mark.slow
def test_on_a_host_that_has_taken_the_seccomp_listener_code_is_still_confined_and_counted(start_service):
    take_it = (
        "import os, sys; from shapetune.server.sandbox.syscalls import Filters; "
        "import pyseccomp as s; f = Filters(False); "
        "os.set_inheritable(f._load(f._compile({s.NOTIFY: [('acct',)]}), 8), True); os.execv(sys.argv[1], sys.argv[1:])"
    )
    # In a new interpreter, since the children of a forked service are larger, and slower to fork.
    service = start_service(prefix=("env", sys.executable, "-c", take_it))
    assert service.client.devices()[0].confined
    forks = f"for (int i = 0; i < {MAX_PROCESSES + 20}; i++) if (!fork()) _exit(sleep(10)); wait(0);"
    assert violation(service.client, once("many", forks)) == f"it had over {MAX_PROCESSES} processes"


@pytest.mark.slow
def test_the_memory_of_descendants_counts(client):
    hogs = f"for (int i = 0; i < 3; i++) if (!fork()) {{ {FILL.format(750 * 2**20)} _exit(sleep(10)); }} wait(0);"
    assert violation(client, once("hogs", hogs)) == "it used over 2.0 GiB of memory"


def test_memory_that_forks_share_counts_once(client):
    forks = "for (int i = 0; i < 12; i++) if (!fork()) _exit(usleep(300000)); while (wait(0) > 0);"
    assert run(client, make_set(once("k", FILL.format(200 * 2**20) + forks))).status == "done"


@pytest.mark.slow
@pytest.mark.parametrize("opening", ["os.memfd_create('x')", "os.open(str(index), os.O_CREAT | os.O_RDWR)"])
def test_files_are_limited_whether_they_have_names_or_not(client, opening):
    source = f"""
import os, time
def f(x):
    for index in range(3):
        os.posix_fallocate({opening}, 0, {MAX_DISK_BYTES // 3 + 2**20})
    time.sleep(10)
"""
    assert violation(client, python(source, "hoarder")) == "it kept over 1.0 GiB of files"


def test_output_is_limited_and_only_its_end_is_kept(client):
    source = """
import os
def f(x):
    os.ftruncate(2, 2**29 - 5000)
    os.write(2, b"x" * 4997 + b"end")
    try:
        os.write(2, b"more")
    finally:
        os._exit(3)
"""
    assert re.fullmatch(r"it exited with code 3\nx{1497}end", violation(client, python(source, "chatty")))


def test_a_folder_that_resists_removal_is_removed(client):
    source = """
import os, sys, time
def f(x):
    print(os.getcwd(), file=sys.stderr, flush=True)
    os.mkdir("closed", 0o300)
    open("closed/file", "w").close()
    for _ in range(2500):
        os.mkdir("d")
        os.chdir("d")
    time.sleep(10)
"""
    reason, folder = violation(client, python(source, "burrower")).splitlines()
    assert reason.startswith("it kept files that cannot be measured")
    assert not Path(folder).parent.exists()


def test_a_thread_left_running_is_paused_between_tunes(service):
    spin = 'void *spin(void *p) { prctl(PR_SET_NAME, "left"); for (time_t end = time(0) + 20; time(0) < end;); }'
    start = 'pthread_t t; pthread_create(&t, 0, spin, 0); prctl(PR_SET_NAME, "leaver");'
    document = make_set(once("k", start, spin))
    assert run(service.client, document).status == "done"
    (runner,) = named(service, "leaver")
    eventually(lambda: runner.status() == psutil.STATUS_STOPPED, seconds=10)
    assert run(service.client, document, size=7).status == "done"
    assert named(service, "leaver") == [runner]


def test_ordinary_parallel_kernels_and_those_that_compile_are_within_the_limits(client):
    churn = f"""for (int i = 0; i < {2 * MAX_THREADS}; i++) {{
        pthread_t t; if (pthread_create(&t, 0, nothing, 0) || pthread_join(t, 0)) abort(); }}
    for (int i = 0; i < {2 * MAX_PROCESSES}; i++) if (system("true | true | true")) abort();"""
    pin = """cpu_set_t cores; sched_getaffinity(0, sizeof cores, &cores); pthread_t t; pthread_create(&t, 0, nap, 0);
    if (pthread_setaffinity_np(t, sizeof cores, &cores)) abort();"""
    compiling = f"""
import ctypes, subprocess
source = b"void f(float *x, float *y, int n) {{ {DOUBLE} }}"
subprocess.run("cat | cc -shared -fPIC -xc - -o k.so", shell=True, input=source, check=True)
def f(x, y, n): ctypes.CDLL("./k.so").f(x.ctypes, y.ctypes, int(n))
"""
    tunables = [
        once("churn", churn, flags=["-pthread"]),
        once("pinned", pin),
        kernel("openmp", f"#pragma omp parallel for num_threads(8)\n{DOUBLE}", flags=["-fopenmp"]),
        python("def f(x): return x * (xp.ones((256, 256)) @ xp.ones((256, 256)))[0, 0] / 128", "blas"),
        python(compiling, "compiling"),
    ]
    job = run(client, make_set(*tunables))
    assert all(candidate.samples and not candidate.status.failed for candidate in job.candidates), job.candidates


@pytest.mark.slow
def test_time_in_which_the_host_was_frozen_is_not_held_against_a_candidate(service):
    naps = 'prctl(PR_SET_NAME, "napper"); for (int i = 0; i < 40; i++) usleep(10000);'
    job = start_job(service, make_set(once("k", naps), timeout=2))
    (runner,) = eventually(lambda: named(service, "napper"))
    frozen = [runner.parent().parent(), runner]
    try:
        for process in frozen:
            process.suspend()
        time.sleep(2.1)
    finally:
        for process in frozen:
            process.resume()
    assert service.client.job(job, wait=60).status == "done"


@pytest.mark.slow
def test_no_process_is_left_whoever_is_killed(start_service):
    service = start_service()
    leave = """for (int i = 0; i < 3; i++) if (!fork()) {
        if (i == 0) setsid();
        if (i == 1) setpgid(0, 0);
        if (i == 2 && fork()) _exit(0);
        prctl(PR_SET_PDEATHSIG, 0); prctl(PR_SET_NAME, "runaway"); _exit(sleep(40));
    }
    prctl(PR_SET_NAME, "runner"); sleep(40);"""
    for victims in (["runner"], ["fork_server"], ["worker"], ["worker", "fork_server"]):
        job = start_job(service, make_set(once("k", leave), timeout=1000))
        eventually(lambda: len(named(service, "runaway")) == 3 and named(service, "runner"))
        runaways, (runner,) = named(service, "runaway"), named(service, "runner")
        family = {"runner": runner, "fork_server": runner.parent(), "worker": runner.parent().parent()}
        assert FORK_SERVER in family["fork_server"].cmdline()
        assert WORKER in family["worker"].cmdline()
        for number in (signal.SIGSTOP, signal.SIGKILL):  # so that neither can tidy up after the other
            for victim in victims:
                os.kill(family[victim].pid, number)
        eventually(lambda processes=(runner, *runaways): all(map(_is_gone, processes)), seconds=10)
        service.http.delete(f"/v1/jobs/{job}")
        assert run(service.client, make_set(kernel("k"))).status == "done"
