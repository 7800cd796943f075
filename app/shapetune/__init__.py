"""shapetune: the fastest correct kernel for your shapes, tuned once and stored for every client.

import shapetune as st

client = st.Client()
result = client.tune("matmul", a=st.Shape((512, 256)), b=st.Shape((256, 512)))
print(result.winner.name, result.winner.time_us)
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from shapetune.client import *  # noqa: F403
    from shapetune.tools.admin import Store as Store
    from shapetune.tools.checking import check_set as check_set
    from shapetune.tools.compiling import compile_set as compile_set
    from shapetune.tools.doctor import diagnose as diagnose
    from shapetune.tools.hosting import embedded as embedded
    from shapetune.tools.starting import init_set as init_set
    from shapetune.tuning.prediction import Predictor as Predictor
    from shapetune.tuning.search import Search as Search
    from shapetune.tuning.search import Space as Space

# Apart from the SDK's own names, since they need an extra or are seldom wanted.
_ELSEWHERE = {
    "Predictor": "tuning.prediction",
    "Search": "tuning.search",
    "Space": "tuning.search",
    "Store": "tools.admin",
    "check_set": "tools.checking",
    "compile_set": "tools.compiling",
    "embedded": "tools.hosting",
    "diagnose": "tools.doctor",
    "init_set": "tools.starting",
}


def __getattr__(name: str) -> Any:
    # Loaded on first use, because workers' children import this package and need none of the SDK.
    if name == "__all__" or not name.startswith("_"):
        if find_spec(f"shapetune.{name}"):
            return import_module(f"shapetune.{name}")
        if name in _ELSEWHERE:
            try:
                return getattr(import_module(f"shapetune.{_ELSEWHERE[name]}"), name)
            except ModuleNotFoundError as error:
                raise ImportError(f"{error.name} is missing; {name} needs shapetune's server extra") from error
        client = import_module("shapetune.client")
        if name == "__all__" or name in client.__all__:
            return globals().setdefault(name, getattr(client, name))
    raise AttributeError(f"module 'shapetune' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__getattr__("__all__"), *_ELSEWHERE]
