"""Python runs this as it starts, once `shapetune run` or `shapetune.triton.install` has put its folder on PYTHONPATH.

That may be any Python 3, with or without shapetune.
"""

import contextlib
import importlib
import importlib.util
import json
import os
import sys


def _run_the_one_that_this_hides() -> None:
    folder, this = os.path.dirname(os.path.abspath(__file__)), sys.modules.pop(__name__)
    places = [(place, entry) for place, entry in enumerate(sys.path) if os.path.abspath(entry) == folder]
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != folder]
    try:
        if importlib.util.find_spec(__name__):
            importlib.import_module(__name__)
    finally:
        sys.modules.setdefault(__name__, this)
        for place, entry in places:  # some programs make their children's PYTHONPATH from `sys.path`
            sys.path.insert(place, entry)


def _take_over() -> None:
    try:
        from shapetune.triton.takeover import take_over
    except (ImportError, SyntaxError) as error:
        _report_no_shapetune(error)
    else:
        take_over()


def _report_no_shapetune(error: Exception) -> None:
    """A Python that has no Triton either may be a mere tool, whose output the program reads."""
    problem = (
        f"{sys.executable} cannot import shapetune ({error}), so its Triton kernels are not taken over. "
        "Install shapetune in that environment."
    )
    has_triton = importlib.util.find_spec("triton") is not None
    if has_triton:
        print(f"shapetune: {problem}", file=sys.stderr)
    # As `run_log.note` would.
    with contextlib.suppress(KeyError, OSError), open(os.environ["SHAPETUNE_RUN_LOG"], "ab", buffering=0) as file:
        file.write(json.dumps({"kind": "left out" if has_triton else "no triton", "reason": problem}).encode() + b"\n")


try:
    _run_the_one_that_this_hides()
finally:
    _take_over()
