"""Replays the search on spaces of many forms, beside Kernel Tuner, counting evaluations to come within 5% of the best.

  design    the made-up kernels that the search was designed on
  held-out  other kernels of those forms, and two forms that it was not designed on

`search_shapes.py --kernel filters` replays a real kernel that it was not designed on. Kernel Tuner is credited with
whichever of its strategies does best on each form. `hybrid_vndx` takes minutes on each, so it runs only if named.
"""

from statistics import geometric_mean

from benchmarks import harness, search_peer
from benchmarks import search_spaces as spaces
from benchmarks import search_synthetic as models

_DESIGNED_ON = models.threads, models.ridge, models.cliff, models.divisors, models.switches
PARTS = {
    "design": {model: range(4 if model is models.threads else 2) for model in _DESIGNED_ON},
    "held-out": dict.fromkeys((*_DESIGNED_ON, models.stencil, models.quirks), (100, 101)),
}


def figures(kernels, seeds, strategies):
    """The best strategy, and the geometric means of its counts, of cold ones and of warm ones.

    `kernels` has each kernel's recordings. Each has one earlier tune, which is history to the kernel's others."""
    theirs, cold, warm = {strategy: [] for strategy in strategies}, [], []
    for recordings in kernels:
        for recording in recordings:
            history = spaces.history_from([other for other in recordings if other is not recording], seeds[0])
            for strategy in strategies:
                theirs[strategy] += search_peer.counts(recording, seeds, strategy)
            for seed in seeds:
                cold.append(spaces.evaluations(recording, spaces.replay(recording, seed)))
                warm.append(spaces.evaluations(recording, spaces.replay(recording, seed, history)))
            seeds = [seed + len(seeds) for seed in seeds]  # one seed draws the same first batch on every device
    best = min(theirs, key=lambda strategy: geometric_mean(theirs[strategy]))
    return best, *map(geometric_mean, (theirs[best], cold, warm))


def main(part, seeds, strategies):
    harness.heading("Evaluations to come within 5%", "Form", "Best strategy", "Kernel Tuner", "Cold", "Warm")
    rows = []

    def show(form, strategy, peer, *ours):
        harness.row(form, strategy, f"{peer:.1f}", *(f"{count:.1f} ({peer / count:.1f}x)" for count in ours))

    for model, kernels in PARTS[part].items():
        strategy, *counts = figures((models.recordings(model, kernel) for kernel in kernels), seeds, strategies)
        show(model.__name__, strategy, *counts)
        rows.append(counts)
    show("Geometric mean", "", *map(geometric_mean, zip(*rows, strict=True)))


if __name__ == "__main__":
    parser = harness.parser(__doc__, device=False)
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("--strategies", nargs="+", choices=search_peer.STRATEGIES, default=search_peer.QUICK)
    spaces.add_seed_options(parser, count=3)
    options = parser.parse_args()
    main(options.part, spaces.seeds(options), options.strategies)
