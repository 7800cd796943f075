"""What a distilled tree learns from times that follow a known law."""

import random

from shapetune.tuning.distillation import MOST_CONFIGS, Example, distil


def choices(examples, shapes):
    (distilled,) = distil(examples, {name: {"": name} for example in examples for name in example.times})
    return [distilled.names[distilled.tree.ranking(shape)[0]] for shape in shapes]


def test_it_finds_a_boundary_in_the_product_of_two_sizes():
    def times(shape):
        return {"serial": shape["M"] * shape["N"], "parallel": 3000 + shape["M"] * shape["N"] / 8}

    rng = random.Random(0)
    shapes = [{name: round(2 ** rng.uniform(0, 12)) for name in "MN"} for _ in range(340)]
    chosen = choices([Example(shape, times(shape), times(shape)) for shape in shapes[:40]], shapes[40:])
    slowdowns = [times(s)[name] / min(times(s).values()) for s, name in zip(shapes[40:], chosen, strict=True)]
    assert sum(slowdowns) / len(slowdowns) < 1.02


def test_powers_of_two_teach_it_nothing_about_multiples():
    examples = [Example({"N": 2**power}, {"small": 2**power, "large": 24}, ["small", "large"]) for power in range(12)]
    assert choices(examples, [{"N": size} for size in (3, 7, 101, 1001, 99_999)]) == ["small"] * 2 + ["large"] * 3


def test_it_keeps_few_configs_and_only_those_on_offer():
    names = [f"k{place}" for place in range(30)]
    examples = [
        Example({"N": 1 + place, "T": "float32"}, {name: 1 + (name != best) for name in names}, names[1:])
        for place, best in enumerate(names[:5])
    ]
    examples += [Example({"N": 1, "T": "float16"}, {"k0": 1.0}, [])]
    (distilled,) = distil(examples, {name: {"": name} for name in names})
    assert (distilled.words, "k0" in distilled.names) == ({"T": "float32"}, False)
    assert set(names[1:5]) <= set(distilled.names)
    assert len(distilled.names) <= MOST_CONFIGS
