"""What is asked of a JSON body before it is parsed, since parsing holds up every other request."""

import numpy as np

from shapetune.spec.errors import SpecError

MAX_NESTING = 32
_CLOSING, _QUOTE, _OPENING, _COLON, _COMMA = range(-1, 4)
# Each is well above what a sweep of 10,000 shapes needs, and takes about a tenth of a second to parse.
_LIMITS = {_OPENING: (100_000, "lists and objects"), _COLON: (250_000, "fields"), _COMMA: (1_000_000, "values")}
_MARKS = b']}"[{:,'
_CODES = bytes.maketrans(
    _MARKS, np.array([_CLOSING, _CLOSING, _QUOTE, _OPENING, _OPENING, _COLON, _COMMA], np.int8).tobytes()
)
_OTHER = bytes(set(range(256)) - set(_MARKS))
_PIECE = 2**18


def check_body(body: bytes) -> None:
    if b"\0" in body:  # Python would read it as UTF-16 or UTF-32, where the counts below mean nothing
        raise SpecError("body", "not valid JSON in UTF-8: it has a NUL byte")
    if len(body) <= _PIECE and body.count(b"[") + body.count(b"{") <= MAX_NESTING:
        return
    marks = np.frombuffer(body.replace(b"\\\\", b"").replace(b'\\"', b"").translate(_CODES, _OTHER), np.int8)
    depth, counts, is_in_text = 0, dict.fromkeys(_LIMITS, 0), False
    for start in range(0, len(marks), _PIECE):
        piece = marks[start : start + _PIECE]
        is_text = np.logical_xor.accumulate(piece == _QUOTE) ^ is_in_text
        piece, is_in_text = piece[~is_text], is_text[-1]
        brackets = piece[piece <= _OPENING]
        if depth + np.cumsum(brackets, dtype=np.int32).max(initial=0) > MAX_NESTING:
            raise SpecError("body", f"nests deeper than {MAX_NESTING} levels")
        depth += int(brackets.sum())
        for mark, (most, what) in _LIMITS.items():
            counts[mark] += int(np.count_nonzero(piece == mark))
            if counts[mark] > most:
                raise SpecError("body", f"it has more than {most:,} {what}")
