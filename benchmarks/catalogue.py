"""The built-in sets and fused expressions against plain NumPy or CuPy, over twelve shapes each.

A winner is timed afresh, beside the plain code and the set's own baseline, so that the luck that won it the race
does not count. Name cases to run only those.
"""

import time
from statistics import geometric_mean, median

import numpy as np

import shapetune as st
from benchmarks import harness
from benchmarks.catalogue_cases import CASES
from shapetune.devices.protocol import numpy_dtype
from shapetune.spec.kernel_set import KernelSet
from shapetune.spec.problem.resolve import resolve
from tests.kernels.catalogue import serving
from tests.kernels.rigs import rig_named

PASSES = 12
WHOLE_CALL_FROM = 50e-6
LARGE_BYTES = 128 * 2**20
MOST_SCRATCH = 4 * 2**20


def main(device, names=tuple(case.name for case in CASES), dtypes=None):
    with harness.fresh_service(device) as service:
        print(harness.describe(service.client))
        for case in (case for case in CASES if case.name in names):
            for dtype in dtypes or ["float16" if device == "cuda" else "float32"]:
                Subject(case, dtype, rig_named(device), service.client).report()
        if device == "cpu":
            report_call_cost(service.client)


def report_call_cost(client):
    """On arrays so small that the kernel's own time does not show."""
    x, y = np.ones((2, 2, 8), np.float32)
    softmax, axpy = client.kernel("softmax"), client.kernel(st.elementwise("a * x + y"))
    calls = {
        "softmax(x)": lambda: softmax(x),
        "softmax(x, y=y)": lambda: softmax(x, y=y),
        "axpy(2.5, x, y)": lambda: axpy(2.5, x, y),
    }
    harness.heading("A whole call on 2x8", "Call", "µs")
    for text, seconds in zip(calls, _side_by_side(list(calls.values()), _wall_clock, passes=200), strict=True):
        harness.row(text, f"{seconds * 1e6:.1f}")


class Subject:
    """One case, in one dtype."""

    def __init__(self, case, dtype, rig, client):
        self._case, self._dtype, self._rig, self._client = case, dtype, rig, client
        self._on_gpu = rig.name == "cuda"
        self._shapes = case.gpu_shapes if self._on_gpu else case.shapes
        scalars = [name for name, value in case.arguments(*self._shapes[0]).items() if not isinstance(value, tuple)]
        document = case.expression and st.elementwise(case.expression, scalars=scalars)
        name = client.register(document).name if document else case.name
        self._set, self._function = KernelSet.parse(client.get_set(name).document), client.kernel(document or name)

    def report(self):
        # Every tune comes first: after a call in this process, its BLAS would spin on a core that the worker needs.
        time.sleep(0.3)
        shapes = [self._arguments(shape, lambda size: st.Shape(size, self._dtype)) for shape in self._shapes]
        jobs = [self._client.tune(self._set.name, arguments, device=self._rig.name) for arguments in shapes]

        columns = ("Plain", "Baseline", "Of a copy" if self._on_gpu else "Whole call")
        harness.heading(f"{self._case.name}, {self._dtype}", "Shape", "Winner", "µs", *columns)
        results, races = [], []
        for shape, job in zip(self._shapes, jobs, strict=True):
            seconds, ratios, race = self._measure(shape, job)
            results.append(ratios)
            races.append(race)
            cells = (f"{ratio:.2f}x" if ratio else "" for ratio in ratios)
            harness.row("x".join(map(str, shape)), job.winner.name, f"{seconds * 1e6:,.1f}", *cells)
        print()
        for column, ratios in zip(columns, zip(*results, strict=True), strict=True):
            if known := list(filter(None, ratios)):
                print(f"{column}: mean {geometric_mean(known):.2f}x, least {min(known):.2f}x, of {len(known)} shapes")
        print(_what_tuning_buys(races))

    def _arguments(self, shape, array):
        return {name: array(v) if isinstance(v, tuple) else v for name, v in self._case.arguments(*shape).items()}

    def _measure(self, shape, job):
        """The winner's seconds, its row's ratios, and each candidate's time over its own."""
        rig, xp, best = self._rig, self._rig.device.xp, job.winner.name
        values = self._arguments(shape, lambda size: _random(xp, size, self._dtype))
        problem = rig.problem(self._set, **self._arguments(shape, lambda size: (size, self._dtype)))

        def plain():
            return self._case.plain(xp, *values.values())

        def clock(kernel):
            if not self._on_gpu:
                _wall_clock(kernel)  # the plain code has arrays of its own, which push the others out of the cache
            return rig.device.time(kernel, (), problem.cold, None).seconds

        # The best single candidate need not be in this key's plan.
        kernels = rig.kernels(problem, [name for name in serving(problem) if _is_plausible(name, problem)], values)
        winner, library, peer = _side_by_side([kernels[best], kernels["library"], plain], clock)
        race = {name: clock(kernel) for name, kernel in kernels.items()}
        near = [name for name in race if race[name] < 2 * winner or name == best]
        race |= zip(near, _side_by_side([kernels[name] for name in near], clock, passes=5), strict=True)

        if self._on_gpu:
            peak = next(device.properties["peak_bytes"] for device in self._client.devices() if device.id == job.device)
            is_bound = problem.layout.nbytes >= LARGE_BYTES and self._case.name != "matmul"
            last = is_bound and problem.layout.nbytes / winner / peak
        else:
            ours, theirs = _side_by_side([lambda: self._function(*values.values()), plain], _wall_clock)
            last = theirs > WHOLE_CALL_FROM and theirs / ours
        ratios = (peer / winner, 1.0 if best == "library" else library / winner, last)
        return winner, ratios, {name: seconds / race[best] for name, seconds in race.items()}


def _what_tuning_buys(races):
    """Where a candidate cannot run, the library stands in for it."""
    losses = {name: [race.get(name, race["library"]) for race in races] for name in set().union(*races)}
    best = min(losses, key=lambda name: geometric_mean(losses[name]))
    mean, most = geometric_mean(losses[best]), max(losses[best])
    return f"Over the best single candidate, {best}: mean {mean:.2f}x, most {most:.2f}x"


def _is_plausible(name, problem):
    """Splitting each of a million rows a thousand ways would not fit on the device, let alone win."""
    _, call = resolve(problem.kernel_set.candidates[name], problem)
    return sum(array.nbytes for array in call.scratch) <= MOST_SCRATCH


def _random(xp, shape, dtype):
    return (xp.random.default_rng(0).random(shape, np.float32) * 2 - 1).astype(numpy_dtype(dtype))


def _side_by_side(functions, clock, passes=PASSES):
    """Each one's median time. They take turns to go first, since one may leave the cache warm for the next."""
    samples = [[] for _ in functions]
    for turn in range(passes):
        for index in np.roll(np.arange(len(functions))[:: (-1) ** turn], turn // 2):
            samples[index].append(clock(functions[index]))
    return list(map(median, samples))


def _wall_clock(function):
    """Seconds a call, over about two milliseconds of them after a first."""
    runs = 1 + int(2e-3 / harness.timed(function)[0])
    started = time.perf_counter()
    for _ in range(runs):
        function()
    return (time.perf_counter() - started) / runs


if __name__ == "__main__":
    parser = harness.parser(__doc__)
    known = [case.name for case in CASES]
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"default: all of {', '.join(known)}")
    parser.add_argument("--dtype", action="append", help="default: float32 on the CPU, float16 on a GPU")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(known):
        parser.error(f"no such case: {', '.join(sorted(unknown))}")
    main(options.device, options.cases or known, options.dtype)
