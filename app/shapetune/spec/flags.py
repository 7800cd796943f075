"""The compiler flags that a set may ask for: optimisation and language options, none that names a file."""

import re

_COMMON = r"-[DU]\w+(=[\w.+-]*)?|--?std=[a-z+0-9]+|-w"
_HOST = re.compile(
    _COMMON
    + r"|-O([0-3sgz]|fast)?|-g[0-3]?|-pthread|-pedantic|-W[a-z][a-z0-9+=-]*|--param=[a-z0-9-]+=\d+"
    + r"|-m(?!llvm)[a-z0-9][a-z0-9.=+_-]*"
    + r"|-f(?!plugin|pass-plugin|profile|auto-profile|dump|use-|sanitize|lto|syntax-only|module|opt-info)"
    + r"[a-z][a-z0-9-]*(=[a-z0-9,:-]+)?",
    re.ASCII,
)
_CUDA = re.compile(
    _COMMON
    + r"|-O[0-3]|--?(use_fast_math|extra-device-vectorization|restrict|lineinfo|generate-line-info"
    + r"|default-device|device-as-default-execution-space|device-int128|minimal)"
    + r"|--?(ftz|prec-sqrt|prec-div|fmad)=(true|false)|--?maxrregcount=\d+"
    + r"|(-Xptxas|--ptxas-options)=(-O[0-3]|-dl[cs]m=[a-z]{2})",
    re.ASCII,
)


def is_allowed(language: str, flag: str) -> bool:
    return (_CUDA if language == "cuda" else _HOST).fullmatch(flag) is not None
