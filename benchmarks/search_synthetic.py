"""Made-up search spaces, each a simple model of one way in which real kernels' times depend on their params.

A *kernel* seed draws a model's constants. Each *device* then moves them a little, so that the devices of one kernel are
alike as real ones are: their best configs are often close, and sometimes not. Every time also has 1% of fixed noise.
"""

import math
from itertools import product

import numpy as np

from benchmarks.search_spaces import Recording

DEVICES = 4


class Draws:
    def __init__(self, kernel, device):
        self.kernel, self.device = np.random.default_rng([kernel, 0]), np.random.default_rng([kernel, 1 + device])

    def scale(self, low, high, spread=0.25):
        """A positive constant."""
        return math.exp(self.kernel.uniform(math.log(low), math.log(high)) + self.device.normal(0, spread))

    def effects(self, size, *keys):
        """A factor for each combination of the keys' values, in no order. A third of its variance is the device's."""
        codes = [np.unique(key, return_inverse=True)[1] for key in keys]
        shape = [code.max() + 1 for code in codes]
        table = 0.82 * self.kernel.normal(size=shape) + 0.58 * self.device.normal(size=shape)
        return np.exp(size * table[tuple(codes)])


def _grid(**params):
    columns = np.array(list(product(*params.values()))).T
    return dict(zip(params, columns, strict=True))


def _padded(size, tile):
    return np.ceil(size / tile) * tile / size


def _on_a_gpu(draw, threads, registers, blocks, hidden_by):
    """What occupancy and the last wave of blocks cost. NaN where a block does not fit."""
    cores, most_threads = ((68, 1024), (82, 1536), (30, 1536), (108, 2048), (72, 1024))[draw.device.integers(5)]
    warps = np.ceil(threads / 32)
    resident = np.minimum(np.minimum(most_threads // (32 * warps), 65536 // (32 * warps * 8 * -(-registers // 8))), 16)
    resident = np.where(resident > 0, resident, np.nan)
    active = resident * warps
    return (
        (1 + hidden_by / active) * _padded(active, 4) * _padded(blocks, cores * resident) ** 0.5 * 32 * warps / threads
    )


def threads(draw):
    """A GPU kernel over a vector: work is shared among a thread's items, until its registers limit occupancy."""
    p = _grid(block=range(32, 1025, 32), items=[1, *range(2, 23, 2)], method=range(4), variant=range(3))
    registers = 20 + p["items"] * draw.scale(2, 5, 0.1) * draw.effects(0.2, p["method"])
    seconds = (1 + draw.scale(0.7, 4) / p["items"]) * draw.effects(0.2, p["method"]) * draw.effects(0.1, p["variant"])
    seconds *= draw.effects(0.1, p["method"], p["variant"]) * draw.effects(0.04, p["items"], p["method"], p["variant"])
    blocks = draw.scale(5e6, 3e7, 0) / (p["block"] * p["items"])
    return p, seconds * _on_a_gpu(draw, p["block"], registers, blocks, draw.scale(1, 5))


def ridge(draw):
    """Only a narrow band of one product and of one ratio is fast."""
    p = _grid(a=range(8, 129, 8), b=range(1, 15), c=range(50, 501, 50), d=[1, 2, 3, 4, 6, 8])
    a, b, c, d = p.values()
    offsets = np.log([a * b / draw.scale(100, 900), c / d / draw.scale(30, 200), a / draw.scale(16, 110)])
    seconds = 1 + np.array([draw.scale(0.5, 2), draw.scale(0.1, 0.5), draw.scale(0.05, 0.2)]) @ offsets**2
    return p, seconds * draw.effects(0.04, b) * draw.effects(0.05, d) * draw.effects(0.02, c)


def cliff(draw):
    """Larger tiles are faster until they overflow a cache. Far larger ones fail, and some are not valid."""
    p = _grid(rows=range(4, 65, 4), columns=range(16, 257, 16), depth=range(2, 21, 2), stages=range(1, 6))
    rows, columns, depth, stages = p.values()
    fill = (rows * columns + (rows + columns) * depth * stages) / draw.scale(2500, 9000)
    seconds = 1 + draw.scale(8, 30) / rows + draw.scale(20, 100) / columns + draw.scale(1, 4) / depth + 0.5 / stages**2
    seconds *= np.where(fill > 1, draw.scale(1.5, 2.5) * fill**0.5, 1) * np.where(fill > 2.5, np.nan, 1)
    is_valid = rows * depth <= 800
    return {name: values[is_valid] for name, values in p.items()}, seconds[is_valid]


def divisors(draw):
    """Tiles waste what they overhang, of the arrays and of a vector register."""
    p = _grid(wide=range(4, 97, 4), tall=range(1, 13), unroll=range(1, 9), order=range(3))
    wide, tall, unroll, order = p.values()
    width, height, steps = (round(draw.scale(*span, 0.1)) for span in ((100, 500), (14, 60), (10, 40)))
    seconds = _padded(width, wide) * _padded(height, tall) * _padded(wide, draw.kernel.choice([8, 16])) ** 0.7
    seconds *= (1 + draw.scale(5, 20) / wide + draw.scale(0.5, 2) / tall) * (
        1 + 0.4 / unroll + (steps % unroll) / steps
    )
    return p, seconds * np.maximum(1, wide * tall / draw.scale(150, 500)) ** 0.6 * draw.effects(0.12, order)


def switches(draw):
    """Twelve params of a few values each, some of which act in pairs."""
    sizes = {name: [16, 32, 64, 128] for name in "mn"} | {name: [1, 2, 4] for name in "uvw"}
    p = _grid(**sizes, **{f"flag{index}": [0, 1] for index in range(7)})
    is_valid = (p["m"] >= 16 * p["u"]) & (p["n"] >= 16 * p["v"])
    p = {name: values[is_valid] for name, values in p.items()}
    seconds = 1 + 0.15 * np.log(p["m"] * p["n"] / draw.scale(1000, 10000)) ** 2
    columns = list(p.values())
    for column in columns:
        seconds *= draw.effects(draw.kernel.exponential(0.08), column)
        seconds *= draw.effects(draw.kernel.exponential(0.04), column, columns[draw.kernel.integers(len(columns))])
    return p, seconds


def stencil(draw):
    """A GPU kernel over a plane, whose blocks load a halo and take several time steps."""
    p = _grid(x=[1, 2, 4, 8, 16, *range(32, 513, 32)], y=[1, 2, 3, 4, 6, 8, 12, 16, 32], tile=range(1, 11))
    p = {name: np.repeat(values, 8) for name, values in p.items()} | {"steps": np.tile(range(1, 9), len(p["x"]))}
    is_valid = (p["x"] * p["y"] >= 32) & (p["x"] * p["y"] <= 1024)
    x, y, tile, steps = (p := {name: values[is_valid] for name, values in p.items()}).values()
    loaded = (x + 2 * steps) * (y * tile + 2 * steps)
    seconds = loaded / (x * y * tile) * (1 + draw.scale(2, 8) * (1 + 8 / x) / steps) * draw.effects(0.05, tile)
    seconds *= _on_a_gpu(draw, x * y, 24 + draw.scale(3, 7, 0.1) * tile, 2**24 / (x * y * tile), draw.scale(2, 8))
    return p, np.where(loaded > draw.scale(5000, 9000), np.nan, seconds)


def quirks(draw):
    """Smooth trends, under effects of single values and of pairs that follow no order."""
    p = _grid(a=range(1, 21), b=range(10, 121, 10), c=range(3, 31, 3), d=range(4))
    seconds = np.ones(len(p["a"]))
    for name in "abc":
        best = draw.scale(2 * p[name].min(), p[name].max())
        seconds *= (1 + draw.scale(0.05, 0.4) * np.log(p[name] / best) ** 2) * draw.effects(0.05, p[name])
    return p, seconds * draw.effects(0.15, p["d"]) * draw.effects(0.05, p["a"], p["d"]) * draw.effects(
        0.03, p["b"], p["c"]
    )


def recordings(model, kernel):
    """One for each device."""
    made = []
    for device in range(DEVICES):
        draw = Draws(kernel, device)
        params, seconds = model(draw)
        seconds = seconds * draw.device.lognormal(0, 0.01, len(seconds))
        configs = (dict(zip(params, row, strict=True)) for row in np.array(list(params.values())).T.tolist())
        times = (None if math.isnan(time) else time for time in seconds.tolist())
        made.append(Recording(f"{model.__name__} {kernel}", f"device {device}", list(zip(configs, times, strict=True))))
    return made
