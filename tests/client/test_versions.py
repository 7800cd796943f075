"""A function set's version follows its code, and not where that is installed."""

import functools
import os
import subprocess
import sys

import numpy as np
import pytest

from shapetune.client import arrays
from shapetune.client.functions.fingerprint import fingerprints

PACKAGE = {
    "mine/__init__.py": """import os
import other.deep.helpers
from other import scale
TABLE = os.path.join(os.path.dirname(__file__), "table.bin")
def f(x):
    from .late import shift
    return scale(x) + other.deep.helpers.more(x) + shift(x) + len(TABLE[-3:])
""",
    "mine/late.py": "def shift(x): return x + 1\n",
    "other/__init__.py": "from other.inner import times\ndef scale(x): return times(x)\n",
    "other/inner.py": "def times(x): return x * 1\n",
    "other/deep/__init__.py": "",
    "other/deep/helpers.py": "def more(x): return x - 1\n",
}
PROGRAM = """
import sys, shapetune as st
for folder in sys.argv[1:]:
    sys.path.insert(0, folder)
    print(st.TunableSet("s", len, [__import__("mine").f]).version)
    for name in [name for name in sys.modules if name.partition(".")[0] in ("mine", "other")]:
        del sys.modules[name]
"""


def test_an_edit_to_any_helper_is_a_new_version_and_a_move_is_not(tmp_path):
    def install(folder, edited=None):
        for name, text in PACKAGE.items():
            (tmp_path / folder / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / folder / name).write_text(text.replace("1", "2") if name == edited else text)
        return tmp_path / folder

    edits = ["mine/late.py", "other/inner.py", "other/deep/helpers.py"]
    folders = [install("checkout"), install("lib/site-packages")]
    folders += [install(f"{index}/site-packages", name) for index, name in enumerate(edits)]
    checkout, installed, *edited = subprocess.check_output([sys.executable, "-B", "-c", PROGRAM, *folders]).split()
    assert checkout == installed
    assert len({installed, *edited}) == 4


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="a version holds for one Python")
def test_a_programs_own_functions_have_the_versions_in_its_old_lock_files():
    program = """
import functools, math, shapetune as st
FACTOR = 2
def helper(x): return math.sqrt(x) * FACTOR
def f(x, k=1): return helper(x) + k
print(st.TunableSet("s", lambda x: st.anchor(x), [f, functools.partial(f, k=2)], reference=f, rtol=0.1).version)
"""
    assert (
        subprocess.check_output([sys.executable, "-c", program], env=os.environ, text=True).strip()
        == "5ddaef5d2e5a0a74a3642399"
    )


def test_the_digests_of_many_variants_read_what_they_share_once(monkeypatch):
    table, reads = np.arange(1000.0), []
    to_host = arrays.NUMPY.to_host
    monkeypatch.setattr(arrays.NUMPY, "to_host", lambda array: reads.append(array) or to_host(array))
    variants = [functools.partial(np.take, table, axis=axis) for axis in range(50)]
    together = fingerprints(variants)
    assert len(reads) == 1 and len(set(together)) == 50
    assert fingerprints(variants[7:8]) == together[7:8]
