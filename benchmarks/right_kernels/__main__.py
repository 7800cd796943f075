"""How many right kernels, of many numerics, the checker rejects under its defaults: in a tune, or at a first call."""

import os
import sys
import tempfile

from benchmarks import harness
from benchmarks.right_kernels.collection import HALVES, halves
from benchmarks.right_kernels.confirmation import unconfirmed
from benchmarks.right_kernels.rejections import rejections


def main(client, title, kernels):
    harness.heading(title, "Kernel", "Rejections in tunes", "At calls")
    found = {}
    for right in kernels:
        found[right.name] = rejections(client, right)
        stages = [rejection.stage for rejection in found[right.name]]
        harness.row(right.name, stages.count("tune"), stages.count("call"))
    print(f"\nRejected at least once: {sum(map(bool, found.values()))} of {len(kernels)} kernels.")
    for name, listed in found.items():
        for rejection in listed:
            print(f"\n{name}, in a {rejection.stage} at {rejection.where}\n{rejection.detail}")


if __name__ == "__main__":
    parser = harness.parser(__doc__, device=False)
    parser.add_argument("--half", choices=[*HALVES, "both"], default="development")
    parser.add_argument("--only", default="", metavar="TEXT", help="just the kernels with this in their names")
    options = parser.parse_args()
    chosen = [right for half, kernels in halves().items() if options.half in (half, "both") for right in kernels]
    chosen = [right for right in chosen if options.only in right.name]
    if wrong := {right.name: calls for right in chosen if (calls := unconfirmed(right))}:
        sys.exit(f"These do not agree with float64, so they say nothing about the checker: {wrong}")
    with tempfile.TemporaryDirectory() as folder:
        # Passes that an earlier run remembered would spare these calls their checks.
        os.environ |= {"SHAPETUNE_CACHE": folder}
        with harness.fresh_service("cpu", SHAPETUNE_LOCKS=f"{folder}/locks") as service:
            main(service.client, f"Right kernels: {options.half}", chosen)
