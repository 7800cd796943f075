"""The compiler flags that a set may ask for: optimisation and language options, none that names a file."""

import re

_COMMON = r"-[DU]\w+(=[\w.+-]*)?|--?std=[a-z+0-9]+|-w"
# These load code, name files or pass other options on. Any that is missing here still cannot spell a path.
_NOT_AFTER_F = """
    plugin pass-plugin profile auto-profile cs-profile memory-profile dump use- sanitize lto thin syntax-only module
    prebuilt-module opt-info compare-debug offload embed- self-test pre-include deps- crash-diagnostics time-trace
    optimization-record-file proc-stat-report xray-
""".split()
_HOST = re.compile(
    _COMMON
    + r"|-O([0-3sgz]|fast)?|-g[0-3]?|-pthread|-pedantic|-W[a-z][a-z0-9+=-]*|--param=[a-z0-9-]+=\d+"
    + r"|-m(?!llvm|mlir|odule|ain-file)[a-z0-9][a-z0-9.=+_-]*"
    + rf"|-f(?!{'|'.join(_NOT_AFTER_F)})[a-z][a-z0-9-]*(=[a-z0-9,:-]+)?",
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
