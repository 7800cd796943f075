import numpy as np
import pytest

from shapetune.devices.python_kernel import PythonKernel, load_function
from shapetune.spec.problem.resolve import resolve
from tests.sets import make_set, problem_of, python


@pytest.mark.parametrize("parameters", ["x, **params", "x, y, n, **params", "x, n, **params", "x, *rest, **params"])
def test_a_function_that_takes_any_params_may_still_name_its_arguments(parameters):
    source = f"def f({parameters}): return params['FACTOR'] * x"
    problem = problem_of(make_set(python(source, "k", params={"FACTOR": [2]})), x=[3])
    _, call = resolve(problem.kernel_set.candidates["k[FACTOR=2]"], problem)
    arrays = {"x": np.ones(3, np.float32), "y": np.zeros(3, np.float32)}
    PythonKernel(load_function(source, "f", np), call, problem.layout, arrays, np)()
    assert arrays["y"].tolist() == [2, 2, 2]
