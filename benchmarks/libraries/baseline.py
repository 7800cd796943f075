"""Run program.py under Triton's own autotuner, and note which autotuned kernels each case calls.

    python benchmarks/libraries/baseline.py KERNELS.json [what program.py takes]

Triton has no timer in the interpreter. So every config is given the same time, and the first one runs.
"""

import json
import sys
from pathlib import Path

import program
from triton.runtime.autotuner import Autotuner


def main():
    destination = Path(sys.argv.pop(1))
    kernels, called = {}, []
    launch = Autotuner.run

    def noted_launch(autotuner, *args, **kwargs):
        called.append(autotuner)
        return launch(autotuner, *args, **kwargs)

    def run(case):
        called.clear()
        outputs = program.run(case)
        for autotuner in dict.fromkeys(called):
            if len(autotuner.configs) > 1:
                name = f"{autotuner.base_fn.__module__}.{autotuner.base_fn.__qualname__}"
                kernel = {"configs": len(autotuner.configs), "arguments": autotuner.arg_names, "cases": []}
                kernels.setdefault(name, kernel)["cases"].append(case)
        return outputs

    Autotuner.run = noted_launch
    Autotuner._bench = lambda *args, **kwargs: [0.0] * 3
    status = program.main(run)
    destination.write_text(json.dumps(kernels, indent=1))
    return status


if __name__ == "__main__":
    sys.exit(main())
