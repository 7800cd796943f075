"""shapetune: the fastest correct kernel for your shapes, tuned once and stored for every client.

import shapetune as st

client = st.Client()
result = client.tune("matmul", a=st.Shape((512, 256)), b=st.Shape((256, 512)))
print(result.winner.name, result.winner.time_us)
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from shapetune.client import *  # noqa: F403


def __getattr__(name: str) -> Any:
    # Loaded on first use, because workers' children import this package and need none of the SDK.
    client = import_module("shapetune.client") if name == "__all__" or not name.startswith("_") else None
    if client and (name == "__all__" or name in client.__all__):
        return getattr(client, name)
    raise AttributeError(f"module 'shapetune' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__getattr__("__all__"))
