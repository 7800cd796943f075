"""One call of a Triton kernel as a set, which a worker can tune with no copy of the program."""

from collections.abc import Mapping
from typing import Any

from shapetune.client.calls.arguments import Arguments
from shapetune.client.calls.signature import signature_text
from shapetune.client.recording import RecordedCall
from shapetune.protocol import messages


def describe(kernel: Any, configs: Mapping[str, Any], call: Arguments, subject: messages.Subject) -> RecordedCall:
    """`configs` are by the names that a result gives them. It runs nothing, and keeps no tensor."""
    signature = signature_text({name: value for name, value in call.by_name.items() if name in kernel.arg_names})
    return RecordedCall(kind="triton", **dict(subject), signature=signature, reason="workers cannot run Triton")
