"""`client.kernel(st.elementwise(...))`."""

import numpy as np
import pytest

import shapetune as st
from tests.client.test_kernel import library, random  # noqa: F401


def test_each_name_may_be_a_number_or_an_array_of_any_rank(client, library):  # noqa: F811
    axpy, (a, x, y) = client.kernel(st.elementwise("a * x + y")), random(3, 7, 19)
    on_device = [library.array(values) for values in (a, x, y)]
    for factor in (2.5, -0.1, 3, np.float32(0.7)):
        assert (library.host(axpy(factor, *on_device[1:])) == np.float32(factor) * x + y).all()
    assert (library.host(axpy(*on_device)) == a * x + y).all()
    assert (library.host(axpy(y=0.5, x=on_device[1][0], a=on_device[0][1])) == a[1] * x[0] + 0.5).all()
    assert (library.host(axpy(2.0, on_device[1].T, on_device[2].T)) == (2 * x + y).T).all()
    assert axpy(2.0, on_device[1][:0], on_device[2][:0]).shape == (0, 19)

    assert axpy(2.0, *on_device[1:], out=on_device[2]) is on_device[2]
    assert (library.host(on_device[2]) == 2 * x + y).all()


def test_the_winner_is_right_at_every_length_and_offset(client):
    relu, x = client.kernel(st.elementwise("relu(x) * 2")), random(600)
    for length in range(257, 513):
        view = x[length % 16 :][:length]
        assert (relu(view) == np.maximum(view, 0) * 2).all()
    x.flags.writeable = False
    assert (relu(x[:300]) == np.maximum(x[:300], 0) * 2).all()


def test_it_is_an_ordinary_set_whose_winner_states_its_speedup_and_packing(client, device):
    name = client.register(st.elementwise("a * x - y", scalars="a", ndim=2)).name
    job = client.tune(name, device=device, x=st.Shape((100, 333), "bfloat16"))
    assert job.key == "N=65536,T=bfloat16"
    assert [c for c in job.candidates if c.status.failed] == []
    assert job.winner.speedup >= 1
    assert job.winner.optimization_factor == (2 if job.winner.params.get("PACK") else None)


def test_on_a_miss_the_library_may_answer_meanwhile(client):
    eager, x = client.kernel(st.elementwise("1 - x / 3"), on_miss="fallback"), random(50)
    assert (eager(x) == 1 - x / 3).all()
    assert eager.wait(60)
    assert (client.kernel(st.elementwise("1 - x / 3"), on_miss="fail")(x) == 1 - x / 3).all()


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda f: f(random(3), random(3)), r"takes \(a, x, y\), each of them once"),
        (lambda f: f(1, random(3), random(3), x=random(3)), "each of them once"),
        (lambda f: f(1, random(3), random(2, 3)), r"no broadcasting: x is \(3,\), y is \(2, 3\)"),
        (lambda f: f(1, random(3), random(4)), "is 4 here but 3"),
        (lambda f: f(1, 2, 3), "there is none"),
        (lambda f: f([1], random(3), random(3)), "a: expected a plain array or a number"),
        (lambda f: f(1, *np.ones((2, 3), int)), "requires T in"),
    ],
)
def test_a_bad_call_names_its_cause(client, call, words):
    with pytest.raises(st.InvalidRequest, match=words):
        call(client.kernel(st.elementwise("a * x + y")))
