"""Keeping `torch.compile` out of functions that choose a kernel as the program runs."""

from contextlib import suppress
from types import ModuleType
from typing import Any

from shapetune.after_import import after_import


def hide_from_dynamo(function: Any) -> None:
    """As `torch.compiler.disable` does, but at no cost to a call, and without importing PyTorch. Dynamo traces neither
    the function nor those that it calls."""

    def skip(torch: ModuleType) -> None:
        with suppress(AttributeError):  # an old PyTorch must still import
            frames = torch._C._dynamo.eval_frame
            never = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)
            frames.set_code_exec_strategy(function.__code__, never)

    function._torchdynamo_disable = True
    after_import("torch", skip)
