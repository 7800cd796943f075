"""Bodies with very many mistakes, and values that a database cannot hold."""

import json
import sqlite3
from contextlib import closing
from urllib.parse import quote

import pytest
from pydantic import ValidationError

from shapetune.protocol import messages
from shapetune.protocol.transfers import ForeignHistory
from shapetune.server.api.routes import examples
from shapetune.spec.errors import SpecError
from shapetune.spec.kernel_set import KernelSet
from shapetune.spec.model import MAX_EXPRESSIONS, SetSpec
from tests.sets import kernel, make_set, run

SUBJECT = {"set": "f", "version": "1", "device": "cpu-example", "key": "k"}
WINNER = {"name": "a", "tunable": "a", "params": {"P": "x"}, "time_us": 1.0, "spread": 0.1, "requires": ["N > 1"]}
RESULT = {
    "origin": "here",
    "checked": "none",
    "ranking": [WINNER | {"build": {"digest": "d", "symbols": ["f"], "unit": "u", "alignment": 1}}],
    "candidates": [{"name": "a", "status": "runtime_error", "time_us": 1.0, "detail": "why"}],
}
CHECK = {"candidate": "k", "signature": "x", "passed": False, "detail": "why", "shape": {"N": 4}}
ARRAY = {"shape": [4], "dtype": "float32"}
SET = make_set(
    kernel("k", params={"P": [1]}, defines={"D": "N"}, headers={"a.h": ""}, flags=["-O2"], requires=["N > 0"]),
    description="words",
    key={"N": "N"},
    groups={"g": {}},
) | {"name": "s"}
TUNE = {"set": "s", "inputs": {"x": ARRAY}, "scalars": {}, "budget": {"seconds": 1.0}, "wait": 0}
SWEEP = {"set": "s", "shapes": [{"x": ARRAY}], "grid": {"N": [4]}, "keys": ["N=4"]}
HISTORY = {"set": "s", "format": "t4", "file": "f", "device": "d", "params": ["P"]}
HISTORY["results"] = [{"values": ["x"], "seconds": 1.0, "tunable": "k"}]
BODIES = {
    SetSpec: ("PUT", "/v1/sets/s", SET),
    messages.TuneRequest: ("POST", "/v1/tune", TUNE),
    messages.SweepRequest: ("POST", "/v1/sweeps", SWEEP),
    messages.LeaseRequest: ("POST", "/v1/leases", SUBJECT | {"holder": "me"}),
    messages.Publication: ("PUT", "/v1/results", SUBJECT | {"result": RESULT}),
    messages.CheckReport: ("POST", "/v1/checks", SUBJECT | {"checks": [CHECK]}),
    ForeignHistory: ("POST", "/v1/imports", HISTORY),
}
UNSTORABLE = {str: ["a\0b", "a\ud800"], float: [float("nan"), float("inf")], int: [10**30]}
WIDE = "".join(chr(0x4E00 + number * 7919 % 20_000) for number in range(1900))  # which does not compress


def variants(value, change):
    """`value`, with each of its parts in turn replaced by each of `change(part)`."""
    yield from change(value)
    if isinstance(value, dict):
        for name, part in value.items():
            yield from (value | {name: variant} for variant in variants(part, change))
    elif isinstance(value, list):
        yield from ([variant, *value[1:]] for variant in variants(value[0], change))


def swollen(part):
    if isinstance(part, dict):
        return [part | {f"extra{number}": None for number in range(500)}]
    return [[None] * 500, [{}] * 500] if isinstance(part, list) else []


def unstorable(part):
    if isinstance(part, dict):
        return [part | {name: value} for name in UNSTORABLE[str] for value in list(part.values())[:1]]
    return UNSTORABLE.get(type(part), []) + ([f"N={WIDE}", WIDE[:200]] if isinstance(part, str) else [])


@pytest.mark.parametrize("model", BODIES, ids=lambda model: model.__name__)
def test_a_model_notes_only_the_first_few_mistakes(model):
    valid, counts = BODIES[model][2], []
    model.model_validate(valid)
    for body in variants(valid, swollen):
        try:
            model.model_validate(body)
        except ValidationError as error:
            counts.append(error.error_count())
    assert 0 < max(counts) < 20


@pytest.mark.parametrize(
    ("fields", "field", "words"),
    [
        ({"grid": {f"a{n}": [None] * 10_000 for n in range(64)}}, "grid.a0[0]", "expected a finite number, a dtype"),
        ({f"extra{n}": 0 for n in range(50_000)}, "extra0", "unknown field"),
        ({"shapes": [{}] * 100_000}, "body", "more than 100,000 lists and objects"),
        ({"shapes": [dict.fromkeys("abcdefghijklmnopqrstuvwxyz", 1)] * 10_000}, "body", "more than 250,000 fields"),
        ({"keys": [0] * 1_000_001}, "body", "more than 1,000,000 values"),
        ({"keys": [",:[" * 1000] * 1000, "wait": 1}, "wait", "unknown field"),
    ],
    ids=["nulls", "unknown", "objects", "fields", "values", "text"],
)
def test_a_large_bad_body_is_refused_by_its_first_mistake(service, fields, field, words):
    error = service.http.post("/v1/sweeps", json={"set": "matmul"} | fields).json()
    assert (error["code"], error["field"], words in error["detail"]) == ("invalid", field, True), error


def test_a_new_set_may_have_only_so_many_expressions():
    launches = [{"entry": "f", "args": ["n"] * 128}] * 32
    many = [kernel(f"k{n}", entry=None, launches=launches) for n in range(MAX_EXPRESSIONS // 4096 + 1)]
    long = [kernel(f"k{n}", requires=[f"N > {n}".ljust(500)]) for n in range(401)]
    for tunables, words in ((many, "50,000 expressions"), (long, "200,000 characters")):
        with pytest.raises(SpecError, match=words):
            KernelSet.parse(make_set(*tunables))
    assert len(KernelSet.stored(make_set(*long)).candidates) == 401


@pytest.mark.parametrize(
    ("entry", "field"),
    [({"time_us": float("nan")}, "time_us"), ({"name": "a\0"}, "name"), ({"params": {"P": ["\ud800"]}}, "params.P[0]")],
)
def test_a_result_that_no_database_could_hold_is_refused_by_its_field(service, entry, field):
    body = SUBJECT | {"result": RESULT | {"ranking": [WINNER | entry]}}
    reply = service.http.put("/v1/results", content=json.dumps(body))
    assert (reply.status_code, reply.json()["field"]) == (422, f"result.ranking[0].{field}")


@pytest.mark.slow
def test_no_value_in_any_request_upsets_postgresql(start_service, postgres_server):
    service = start_service(f"--database={postgres_server.new_database()}")
    job = run(service.client, SET, size=4)
    registered = {"set": "s", "version": job.version, "device": job.device, "key": "N=4"}
    requests = [*BODIES.values(), ("POST", "/v1/checks", registered | {"checks": [CHECK | {"candidate": "k[P=1]"}]})]
    requests += [("POST", "/v1/sweeps", {"set": "f", "force": True, "tuned_in": "previous", "keys": ["k"]})]
    faults = []

    def send(method, path, body=None):
        reply = service.http.request(method, path, content=body and json.dumps(body))
        if reply.status_code >= 500:
            faults.append(ascii((method, path, body))[:600])

    for method, path, valid in requests:
        for body in variants(valid, unstorable):
            send(method, path + "?current=false" * (valid is SET), body)
            if path == "/v1/results":
                send("DELETE", "/v1/winners/f?all=true")
    send("PUT", "/v1/results", examples.PUBLICATION["softmax"]["value"] | {"set": "f"})
    for path, methods in service.http.get("/openapi.json").json()["paths"].items():
        for method, operation in methods.items():
            names = [parameter["name"] for parameter in operation.get("parameters", ())]
            for name in ("s", "f"):
                plain = dict.fromkeys(names, "x") | registered | {"set": name, "name": name, "all": "true"}
                for wrong in names:
                    for value in ("N=a%00", "N=%ED%A0%80", quote(f"N={WIDE}")):
                        given = plain | {wrong: value}
                        query = {wrong, "all"} | (registered.keys() if path in ("/v1/checks", "/v1/results") else set())
                        send(method, path.format(**given) + "?" + "&".join(f"{n}={given[n]}" for n in query))
    assert not faults, "\n".join(faults)
    assert "Traceback" not in service.log.read_text()

    name = service.client.register(make_set(kernel("k"))).name
    assert [service.client.winner(name, key) for key in ("N=8", f"N={WIDE}", "N=16")] == [None] * 3
    assert {miss.key for miss in service.client.misses(name)} == {"N=8", "N=16"}


@pytest.mark.slow
def test_a_fault_of_the_services_own_has_a_code_too(start_service):
    service = start_service(devices=None)
    service.http.post("/v1/imports", json=HISTORY)
    with closing(sqlite3.connect(service.data / "shapetune.db")) as store, store:
        store.execute("UPDATE imported_tunes SET about = 'not JSON'")
    reply = service.http.get("/v1/imports")
    assert (reply.status_code, reply.json()["code"], reply.json()["field"]) == (500, "internal", None)
