"""The form that starts a tune."""

import html
import re

from tests.server.dashboard.visits import text_of
from tests.sets import N, X, Y, kernel, make_set, scripted, sleeper, start_job


def mistakes_in(service, form):
    reply = service.http.post("/tune", data={"device": "cpu"} | form)
    assert reply.status_code in (404, 422), reply.text
    typed = (text for name, text in form.items() if name.startswith("value.") and name != "value.T")
    assert all(f'value="{html.escape(text)}"' in reply.text for text in typed)
    return dict(re.findall(r'id="mistake-([^"]*)"[^>]*>([^<]*)', html.unescape(reply.text)))


def test_each_mistake_is_said_plainly_beside_what_was_typed(service):
    scale = {"name": "scale", "dtype": "int32", "value": 2}
    scaled = kernel(
        "k", "for (int i = 0; i < n; i++) y[i] = scale * x[i];", signature="float *x, float *y, int n, int scale"
    )
    document = make_set(
        scaled, args=(X, Y, N, scale), reference="def f(x, scale): return scale * x", requires=["N != 13"]
    )
    form = {"set": service.client.register(document).name, "value.N": "8", "value.scale": "3"}
    for field, texts, words in [
        ("value.N", ["1e3", "true", "0", "8.0", "8²"], "give a size of 1 or more in digits, such as 1000"),
        ("value.N", [""], "give a size"),
        ("value.N", ["5000000000"], "5000000000 does not fit in int32"),
        ("value.N", ["9" * 30], "this is too large"),
        ("value.N", ["13"], f"{form['set']} requires N != 13, and here N=13"),
        ("value.scale", ["true", "big", "nan", "9" * 5000], "give a number, such as 2"),
        ("value.scale", ["2.5"], "2.5 does not fit in int32"),
        ("seconds", ["60s", "true", "-1", "inf"], "give a number of seconds, such as 60"),
        ("evaluations", ["true", "1e3", "0"], "give a whole number, such as 200"),
        ("evaluations", ["5000000000"], "give at most 100,000"),
    ]:
        for text in texts:
            assert mistakes_in(service, form | {field: text}) == {field: words}
    several = {"value.N": "x", "value.scale": "y", "seconds": "z"}
    assert mistakes_in(service, form | several).keys() == several.keys()
    assert mistakes_in(service, form | {"exhaustive": "on", "evaluations": "5"}).keys() == {"exhaustive"}
    assert mistakes_in(service, form | {"device": "tpu"}).keys() == {"device"}

    job = service.http.post("/tune", data=form | {"device": "cpu"}).headers["location"]
    assert service.http.get(f"/v1{job}?wait=30").json()["key"] == "N=8,scale=3"


def test_a_shape_that_is_too_large_is_refused_at_the_size_that_makes_it_so(service):
    def refused(m, n):
        return mistakes_in(service, {"set": "softmax", "value.M": m, "value.N": n}).keys()

    assert refused("8", "500000000000") == {"value.N"}
    assert refused("500000000000", "8") == {"value.M"}
    assert refused("500000000000", "500000000000") == {"shape"}


def test_only_the_set_s_dtypes_are_offered(service):
    def offered(name):
        choice = re.search(r'<select name="value.T".*?</select>', service.http.get(f"/tune?set={name}").text, re.S)[0]
        return re.findall(r'value="(\w+)"', choice)

    assert offered("softmax") == ["float16", "bfloat16", "float32", "float64"]
    assert mistakes_in(service, {"set": "softmax", "value.M": "8", "value.N": "8", "value.T": "int8"}) == {
        "value.T": "choose one of float16, bfloat16, float32, float64"
    }
    document = make_set(kernel("k", requires=["T == 'float64'"]), args=(X | {"dtype": "T"}, Y | {"dtype": "T"}, N))
    assert offered(service.client.register(document).name) == ["float64"]


def test_a_stored_key_gives_the_answer_for_the_shape_typed(service):
    document = make_set(scripted(1e-4, "even", requires=["N % 2 == 0"]), scripted(1e-3, "any"), key={"N": "anchor(N)"})
    form = {"set": service.client.register(document).name, "device": "cpu"}
    first = service.http.post("/tune", data=form | {"value.N": 16}).headers["location"]
    assert service.http.get(f"/v1{first}?wait=30").json()["winner"]["name"] == "even"

    reply = service.http.post("/tune", data=form | {"value.N": 9})
    assert re.search("Nothing ran for N=9 The answer for this shape any .* tune was at N=16", text_of(reply))
    again = dict(re.findall(r'type="hidden" name="([^"]*)" value="([^"]*)"', reply.text.partition("</section>")[0]))
    second = service.http.post("/tune", data=again).headers["location"]
    assert "At N=9 " in text_of(service.http.get(second))


def test_a_shape_that_failed_before_says_that_nothing_ran(service):
    form = {"set": service.client.register(make_set(kernel("idle", ""))).name, "device": "cpu", "value.N": 8}
    first = service.http.post("/tune", data=form).headers["location"]
    assert service.http.get(f"/v1{first}?wait=30").json()["status"] == "failed"
    page = text_of(service.http.post("/tune", data=form))
    assert re.search("Nothing ran for N=8 Its last tune failed: every candidate failed .* Tune again at this", page)
    assert service.http.post("/tune", data=form | {"force": "on"}).headers["location"] != first


def test_a_shape_that_joins_another_s_tune_says_so(service):
    job = start_job(service, document := sleeper(0.5, key={"N": "anchor(N)"}), size=16)
    try:
        reply = service.http.post("/tune", data={"set": document["name"], "device": "cpu", "value.N": 9})
    finally:
        service.client.cancel(job)
    assert "under way for N=9" in text_of(reply) and f'href="/jobs/{job}"' in reply.text
