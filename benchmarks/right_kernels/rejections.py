"""Every time that shapetune rejects a right kernel, through the public API."""

from dataclasses import dataclass

import numpy as np

import shapetune as st
from benchmarks.right_kernels.collection import label
from benchmarks.standalone import logged_warnings


@dataclass(frozen=True)
class Rejection:
    stage: str
    where: str
    detail: str


def rejections(client, right):
    kernel, found = right.kernel, []
    client.register(kernel.document)
    for dims in right.tuned:
        values = right.arguments(dims, "normal", np.random.default_rng(0))
        try:
            job = client.tune(right.name, kernel.request(values), device="cpu")
        except st.TuneFailed as error:
            found.append(Rejection("tune", label(dims), str(error)))
        else:
            assert job.checked == "reference" and job.candidates[0].checked, f"no verdict: {job}"

    function = client.kernel(right.name)
    for where, values in right.calls():
        with logged_warnings() as records:
            try:
                function(**kernel.request(values))
            except st.TuneFailed as error:
                if all(earlier.detail != str(error) for earlier in found):
                    found.append(Rejection("tune", where, str(error)))
            except st.ShapetuneError as error:
                found.append(Rejection("call", where, str(error)))
        found += [Rejection("call", where, record.getMessage()) for record in records]
    return found
