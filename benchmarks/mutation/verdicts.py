"""What shapetune makes of a mutant, through the public API. Each is alone in its set, so it gets every check."""

import pickle
import subprocess
import sys
import tempfile
import uuid
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

import shapetune as st
from benchmarks.mutation.oracle import Finding
from benchmarks.standalone import logged_warnings
from tests.service_process import TOKEN, clean_environment

_SHORT_TIMEOUT, _LONG_TIMEOUT = 0.25, 3


class Fate(StrEnum):
    TUNE = "(a) Rejected by the tune"
    OTHER_KEY = "(b) Right in that key, rejected in its own"
    FIRST_CALL = "(c) Rejected at the first call"
    MISSED = "(d) Missed"


@dataclass(frozen=True)
class Verdict:
    fate: Fate
    detail: str


def judge(service, mutant):
    client, kernel, witness = service.client, mutant.kernel, mutant.witness
    hangs = mutant.opinion.finding is Finding.HANG
    name, failure = tune(client, kernel, mutant.oracle.cases[0], hangs)
    if failure:
        return Verdict(Fate.TUNE, failure)
    if not witness.in_key:
        name, failure = tune(client, kernel, witness, hangs)
        if failure:
            return Verdict(Fate.OTHER_KEY, failure)
    return _first_call(service, name, mutant)


def tune(client, kernel, case, hangs=False):
    """The name that the set was given, and its candidate's failure or None."""
    # A busy host must not catch a mutant for us, so a timeout that the oracle did not foresee is tried again.
    for timeout in (_SHORT_TIMEOUT,) if hangs else (_SHORT_TIMEOUT, _LONG_TIMEOUT):
        name = client.register(kernel.document | {"name": f"mutant-{uuid.uuid4().hex}", "timeout": timeout}).name
        try:
            job = client.tune(name, kernel.request(case.values), device="cpu")
        except st.TuneFailed as error:
            job = error.job
        statuses = [candidate.status for candidate in job.candidates]
        if job.status == "done":
            assert job.candidates[0].checked, f"no verdict: {job}"
            return name, None
        if statuses in ([st.Status.WRONG_RESULT], [st.Status.RUNTIME_ERROR]):
            break
    else:
        assert statuses == [st.Status.TIMEOUT], f"no verdict: {job}"
    return name, f"{statuses[0]}: {job.candidates[0].detail}"


def _first_call(service, name, mutant):
    """In a process of its own, since the mutant may take that down."""
    request = pickle.dumps((service.url, name, mutant.kernel.request(mutant.witness.values)))
    with tempfile.TemporaryDirectory() as home:
        options = {"env": clean_environment(home), "cwd": Path(__file__).parents[2], "capture_output": True}
        try:
            done = subprocess.run([sys.executable, "-m", __name__], input=request, timeout=20, **options)
        except subprocess.TimeoutExpired:
            return Verdict(Fate.MISSED, "the caller hung")
    if done.returncode:
        return Verdict(Fate.MISSED, f"the caller died ({done.returncode}): {done.stderr.decode()[-300:]}".strip())
    result, warnings = pickle.loads(done.stdout)
    if not mutant.oracle.is_right(mutant.opinion.witness, result):
        return Verdict(Fate.MISSED, "the caller got a wrong result")
    if not warnings:
        return Verdict(Fate.MISSED, "the result was right this time, but the mutant is still served")
    return Verdict(Fate.FIRST_CALL, warnings[0])


if __name__ == "__main__":
    url, set_name, arguments = pickle.load(sys.stdin.buffer)
    with st.Client(url, TOKEN) as caller, logged_warnings() as records:
        returned = caller.kernel(set_name)(**arguments)
    pickle.dump((returned, [record.getMessage() for record in records]), sys.stdout.buffer)
