"""Race plain functions in this process. One of them is fast and wrong."""

from dataclasses import dataclass

import numpy as np

import shapetune as st


def three_pass(x):
    weights = np.exp(x - x.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)


def unshifted(x):
    weights = np.exp(x)  # overflows on large inputs
    return weights / weights.sum(axis=1, keepdims=True)


@dataclass(frozen=True)
class Tile:
    rows: int

    def __call__(self, x):
        return np.concatenate([three_pass(x[top : top + self.rows]) for top in range(0, len(x), self.rows)])


tiled = st.TuneGroup("tiled", priority=lambda key: 1 if key[0] >= 256 else -1, ordered=True)
softmax = st.TunableSet(
    "softmax",
    key=lambda x: (st.anchor(x.shape[0]), x.shape[1], x.dtype),
    tunables=[three_pass, unshifted, *(st.Tunable.identified(t, t).group(tiled) for t in (Tile(32), Tile(128)))],
    reference=three_pass,
)

tuner = st.Tuner(st.Client())  # st.Tuner() needs no service
x = np.random.default_rng(0).standard_normal((1000, 512), np.float32)
y = tuner.execute(softmax, x)

for candidate in tuner.result(softmax, softmax.key(x)).candidates:
    print(candidate.name, candidate.status, candidate.time_us or candidate.detail)
print("fastest identity:", tuner.fastest_identity(softmax, softmax.key(x)))
