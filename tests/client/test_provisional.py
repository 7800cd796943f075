"""An answer at once for an unseen shape."""

import numpy as np
import pytest

from tests.service_process import eventually
from tests.sets import DOUBLE, bowl, dawdle, kernel, make_set, racing, run, start_job

# Within the tolerance, so the output shows who made it.
MARKED = "for (int i = 0; i < n; i++) y[i] = 2.000002f * x[i];"
ENDLESS = {"evaluations": 100_000, "stop_early": False}


def test_a_waiting_job_offers_the_nearest_keys_candidate_that_is_valid_for_its_shape(start_service, database_url):
    service = start_service(f"--database={database_url}")
    small = kernel("small", dawdle("(n > 100) * 20000") + DOUBLE)
    document = make_set(small, kernel("large", dawdle("(n <= 100) * 20000") + DOUBLE, requires=["N % 4 == 0"]))
    assert [run(service.client, document, size=size).winner.name for size in (16, 4096)] == ["small", "large"]
    racing(service, start_job(service, make_set(bowl((200, 200))), budget=ENDLESS))

    for size, name, source in [(20, "small", "N=16"), (4000, "large", "N=4096"), (4001, "small", "N=4096")]:
        job = service.client.job(start_job(service, document, size=size))
        assert (job.status, job.winner, job.provisional.checked) == ("queued", None, False)
        assert (job.provisional.name, job.provisional.from_key, job.provisional.build) == (name, source, None)
        assert service.client.winner(document["name"], job.key) is None
    assert service.client.cancel(job.job).provisional is None


@pytest.fixture
def busy(start_service):
    """A service, and a function that keeps its worker searching, and has more such work waiting."""
    service = start_service()

    def occupy():
        document = make_set(bowl((200, 200)))
        jobs = [start_job(service, document, size=size, budget=ENDLESS) for size in (1, 2)]
        racing(service, jobs[0])
        return jobs

    return service, occupy


@pytest.mark.slow
def test_the_fallback_runs_the_reference_then_the_checked_provisional_then_the_winner(busy):
    service, occupy = busy
    at_seven = kernel("at_seven", MARKED.replace("2.000002f", "2.000004f"), requires=["N == 7"], groups={"first": 0})
    document = make_set(
        kernel("near", MARKED, groups={"later": 0}), at_seven, groups={"first": {"priority": 1}, "later": {}}
    )
    run(service.client, document, size=8)
    long_jobs = occupy()
    double, x = service.client.kernel(document["name"], on_miss="fallback"), np.ones(7, "float32")
    assert double(x)[0] == 2
    eventually(lambda: double(x)[0] == np.float32(2.000002))
    assert double(x)[0] == np.float32(2.000002)
    assert service.client.winner(document["name"], "N=7") is None
    for job in long_jobs:
        service.client.cancel(job)
    assert double.wait(60)
    assert double(x)[0] == np.float32(2.000004)


def test_a_neighbours_winner_that_is_wrong_at_this_shape_is_never_run(busy):
    service, occupy = busy
    no_tail = kernel("no_tail", "for (int i = 0; i < n / 4 * 4; i++) y[i] = 2 * x[i];")
    document = make_set(no_tail, kernel("whole", dawdle(20000) + DOUBLE))
    assert run(service.client, document, size=8).winner.name == "no_tail"
    occupy()
    double, x = service.client.kernel(document["name"], on_miss="fallback"), np.ones(7, "float32")
    assert (double(x) == 2).all()
    job = start_job(service, document, size=7, check_provisional=True)

    def is_vetted():
        assert (double(x) == 2).all()
        offer = service.client.job(job).provisional
        return offer is None or offer.checked

    eventually(is_vetted)
    state = service.client.job(job)
    assert (state.status, state.provisional.name) == ("queued", "whole")
    assert (double(x) == 2).all()
