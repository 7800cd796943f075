"""Four processes need the same key. One tunes it, and all get its answer. Needs `shapetune serve`."""

from concurrent.futures import ProcessPoolExecutor

import numpy as np

import shapetune as st


def by_einsum(x):
    return np.einsum("ij,ij->i", x, x)


def by_squaring(x):
    return (x * x).sum(axis=1)


norms = st.TunableSet("squared_norms", key=lambda x: x.shape, tunables=[by_einsum, by_squaring])


def rank(number):
    tuner, x = st.Tuner(st.Client()), np.ones((2000, 64))
    tuner.execute(norms, x)
    result = tuner.result(norms, x.shape)
    return f"{result.winner.name}, checked by {result.checked}, tuned by {result.origin}"


if __name__ == "__main__":
    with ProcessPoolExecutor(4) as pool:
        print(*pool.map(rank, range(4)), sep="\n")
