"""Strided arrays, through the command and a sweep."""

import json

import shapetune as st
from tests.client.test_model_tensors import STRIDED, strided
from tests.sets import make_set


def test_the_command_and_a_sweep_take_a_layout(service, connected):
    name = service.client.register(make_set(strided("k"), args=STRIDED)).name
    job = json.loads(connected("tune", name, "x=5x7/1x5", "--device=cpu", "--json").stdout)
    assert job["key"] == "M=5,N=7,x_layout=ji"
    shapes = [{"M": 5, "N": 7, "x_layout": "i+3j"}, {"x": st.Shape((5, 7), strides=(0, 1))}]
    service.client.sweep(name, shapes=shapes, device="cpu")
    assert all(service.client.winner(name, f"M=5,N=7,x_layout={word}", device="cpu") for word in ("i+j", "i0j"))
