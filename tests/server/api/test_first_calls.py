"""What the service does with the checks that clients make on their own data."""

import pytest
from prometheus_client.parser import text_string_to_metric_families

import shapetune as st
from shapetune.cli.report import show_job
from shapetune.client.operations import sharing
from shapetune.protocol import messages
from tests.server.api.test_access import new_token
from tests.service_process import eventually
from tests.sets import DOUBLE, by_name, dawdle, kernel, make_set, python, racing, run, start_job

CPU = {"device": "cpu"}
SIGNATURE = "x=float32[90] y=float32[90]"


def two_speeds():
    return make_set(kernel("fast"), kernel("slow", dawdle(30_000) + DOUBLE), key={"N": "anchor(N)"})


def subject_of(job, **fields):
    return messages.Subject(**job.model_dump(include={"set", "version", "device", "key"}) | fields)


def report(client, subject, candidate, passed=False, signature=SIGNATURE, **fields):
    check = messages.FirstCall(candidate=candidate, signature=signature, passed=passed, **fields)
    return client.perform(sharing.report_checks(subject, [check]))


def checks(client, subject):
    return client.perform(sharing.checks(subject))


def ranked(client, job):
    ranking = client.ranking(job.set, job.key, **CPU)
    return ranking and [entry.name for entry in ranking.ranking]


def test_a_rejected_candidate_is_served_no_more_until_the_key_is_invalidated(client):
    document = two_speeds()
    first = run(client, document)
    assert run(client, document).winner.name == "fast" and ranked(client, first) == ["fast", "slow"]  # now cached
    client.pin(first.set, first.key, "fast", **CPU)
    hardware = next(device.hardware for device in client.devices() if device.id == first.device)
    subject = subject_of(first, device=hardware)
    report(client, subject, "slow", passed=True)
    report(client, subject, "fast", passed=True, signature="x=float32[100]")

    [rejection] = report(client, subject, "fast", detail="y: 3 of 90 elements differ", shape={"N": 90})
    assert ranked(client, first) == ["slow"]
    served = run(client, document)
    assert (served.winner.name, served.winner.pinned, served.rejections) == ("slow", False, [rejection])
    assert client.job(first.job).rejections == [rejection]
    assert checks(client, subject_of(first)) == messages.Checks(passed={"slow": [SIGNATURE]}, rejections=[rejection])
    on_record = {change.action: change.detail for change in client.changes(first.set)}
    assert on_record["reject"] == on_record["unpin"] == f"fast was {rejection.reason}"

    again = client.job(rejection.job, wait=60)
    assert client.ranking(first.set, first.key, **CPU).timed_at == {"N": 90}
    for job in (again, run(client, document, force=True)):
        assert (job.winner.name, by_name(job)["fast"].status) == ("slow", "wrong_result")
        assert by_name(job)["fast"].detail == f"wrong on a caller's data at {SIGNATURE}: y: 3 of 90 elements differ"
    jobs = len(client.jobs(set=first.set))
    assert report(client, subject, "fast", signature="x=float32[91]", shape={"N": 91}) == [rejection]
    assert len(client.jobs(set=first.set)) == jobs

    assert "rejections forgotten: 1" in client.invalidate(first.set, first.key, **CPU).detail
    assert checks(client, subject) == messages.Checks()
    assert run(client, document).winner.name == "fast"


def test_a_key_whose_candidates_are_all_rejected_fails_and_says_why(client):
    document = two_speeds()
    first = run(client, document)
    for candidate, shape in {"fast": {"N": 500}, "slow": {"N": "many"}}.items():
        assert report(client, subject_of(first), candidate, shape=shape)[-1].job is None  # no shape of this key
    assert ranked(client, first) is None
    failed = run(client, document)
    assert failed.status == "failed" and "2 wrong_result" in failed.detail and SIGNATURE in failed.detail


def test_a_rejection_holds_for_provisional_answers_and_for_a_tune_under_way(service, client):
    def napping(name, seconds):
        return python(f"import time\ndef f(x):\n    time.sleep({seconds} * (len(x) > 50))\n    return 2 * x", name)

    document = make_set(napping("fast", 0.02), napping("slow", 0.04))
    neighbour = run(client, document, size=10)
    client.pin(neighbour.set, neighbour.key, "fast", **CPU)
    job = client.job(start_job(service, document))
    assert job.provisional.name == "fast"
    racing(service, job.job)
    report(client, subject_of(job), "fast")
    offered = client.job(job.job).provisional
    assert offered is None or offered.name == "slow"
    ended = eventually(lambda: (state := client.job(job.job, wait=10)).status == "done" and state)
    assert (ended.winner.name, by_name(ended)["fast"].status) == ("slow", "wrong_result")
    assert ranked(client, job) == ["slow"] and ranked(client, neighbour)[0] == "fast"


def test_a_report_needs_the_tune_scope_and_a_candidate_of_the_set(service, client):
    job = run(client, two_speeds())
    with st.Client(service.url, new_token(service, "read")) as reader:
        for passed in (False, True):
            with pytest.raises(st.Unauthorized, match="scope tune"):
                report(reader, subject_of(job), "fast", passed)
        assert checks(reader, subject_of(job)) == messages.Checks()
    with pytest.raises(st.InvalidRequest, match=r"checks\[0\].candidate: .* has no 'quick'"):
        report(client, subject_of(job), "quick")
    report(client, subject_of(job, set="functions-with-the-same-version"), "fast")
    report(client, subject_of(job, device="cpu-of-another-host"), "fast")
    assert client.job(job.job).rejections == [] and ranked(client, job) == ["fast", "slow"]


def test_a_published_result_makes_way_once_its_whole_ranking_is_rejected(client):
    def result(*names):
        ranking = [st.Winner(name=name, tunable=name, params={}, time_us=1) for name in names]
        return st.Published(origin="here", checked="reference", ranking=ranking)

    subject = messages.Subject(set="my.functions", version="1", device="cpu-test", key="(90, 'a/b')")
    client.perform(sharing.publish(subject, result("a", "b")))
    report(client, subject, "a")
    assert client.perform(sharing.publish(subject, result("c"))) == result("b")
    report(client, subject, "b")
    client.perform(sharing.publish(subject, result("a", "b")))  # from some client's cache
    assert client.perform(sharing.lease(subject, "me")).granted
    assert client.perform(sharing.publish(subject, result("c"))) == client.perform(sharing.published(subject))
    assert client.invalidate(subject.set, all=True).detail == "winners dropped: 1; rejections forgotten: 2"
    assert checks(client, subject).rejections == []


def test_a_rejection_shows_in_the_dashboard_the_metrics_and_the_command(service, client, capsys):
    job, signature = run(client, two_speeds()), 'x=float32[90] <b>[red]"\n'
    report(client, subject_of(job), "fast", signature=signature, detail="y: 3 elements differ")
    report(client, subject_of(job, set="some.function"), "unrolled", signature="n=17")
    pages = {path: service.http.get(path).text for path in (f"/jobs/{job.job}", "/", "/rejections")}
    for page in pages.values():
        assert "x=float32[90] &lt;b&gt;[red]" in page and "y: 3 elements differ" in page
    assert "since rejected" in pages[f"/jobs/{job.job}"] and "n=17" in pages["/"] and "n=17" in pages["/rejections"]

    families = text_string_to_metric_families(service.http.get("/metrics").text)
    samples = {s.name: s for family in families for s in family.samples if s.labels.get("set") == job.set}
    assert samples["shapetune_rejections"].value == 1
    assert samples["shapetune_rejection_timestamp_seconds"].labels["signature"] == signature

    show_job(client.job(job.job), everything=False)
    assert "fast was wrong on a caller's data at x=float32[90] <b>[red]" in capsys.readouterr().out
