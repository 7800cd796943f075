"""C and C++, for this machine's vector instructions.

Each entry is exported as `void symbol(void **args)`: arrays as themselves, scalars by address. The compiler
thereby checks the number of arguments and converts scalars to what the entry declares.
"""

import os
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from shapetune.devices.cpu import unity
from shapetune.devices.sources import CompileError, with_macros, write_headers
from shapetune.spec.dtypes import DTYPES
from shapetune.spec.recipe import Binary, Entry, Unit

FLAGS = (
    *("-O3", "-march=native", "-fPIC", "-shared", "-pipe", "-fmax-errors=10"),
    # Hidden symbols inline as in a program, and a kernel named like a libc function stays itself.
    "-fvisibility=hidden",
    # A kernel's speed should not depend on where its neighbours in a batch left it.
    "-falign-functions=64",
    # Nor on where its hot loop falls in a cache line, which has moved a time by 12% and decided a ranking.
    "-falign-loops=64",
    "-Wl,-z,defs",
)
# A loop that steps past a local array often gives the right result, by luck. GCC warns of it, but also of dead loops.
# So the warning only adds bounds checks, under which a real overrun crashes in its trials.
_OVERRUN_WARNING = "[-Waggressive-loop-optimizations]"
_BOUNDS_CHECKS = ("-fsanitize=bounds", "-fsanitize-undefined-trap-on-error")
_ANY_POINTER = "struct shapetune_pointer { void *p; template <class U> operator U *() const { return (U *)p; } };\n"


def command(language: str) -> list[str]:
    variable, default = ("CC", "cc") if language == "c" else ("CXX", "c++")
    return shlex.split(os.environ.get(variable) or default)


def version(language: str) -> str | None:
    """None if there is no such compiler."""
    try:
        banner = subprocess.run([*command(language), "--version"], capture_output=True, text=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return None
    return banner.stdout.partition("\n")[0]


def folders() -> list[str]:
    """Where the compilers are installed."""
    programs = filter(None, (shutil.which(command(language)[0]) for language in ("c", "c++")))
    paths = [Path(program).resolve() for program in programs]
    # A compiler's own tree has its headers and passes beside bin/; a wrapper in ~/bin gets only itself.
    own_tree = ("lib/gcc", "lib/clang")
    return [str(p.parent.parent if any((p.parent.parent / d).is_dir() for d in own_tree) else p) for p in paths]


def compile_units(units: Sequence[Unit]) -> list[Binary]:
    """One library for all of `units`, which differ only in their macros and entries."""
    first = units[0]
    is_c = first.language == "c"
    symbols = [[f"shapetune_{i}_{j}" for j in range(len(unit.entries))] for i, unit in enumerate(units)]
    text = "" if is_c else _ANY_POINTER
    text += "".join(f"typedef {DTYPES[dtype].c} {name};\n" for name, dtype in first.types)
    for index, unit in enumerate(units):
        exports = (_export(symbol, entry, is_c) for symbol, entry in zip(symbols[index], unit.entries, strict=True))
        copy = with_macros(unit) + '#line 1 "the call to entry"\n' + "".join(exports)
        text += unity.isolate(unit, index, copy) if len(units) > 1 else copy

    with TemporaryDirectory() as name:
        folder = Path(name)
        write_headers(first, folder)
        # Errors quote lines from the file that `#line` names.
        (folder / "source").write_text(first.source, encoding="utf-8")
        strict = ["-Werror=int-conversion"] if is_c else []  # an array where the entry takes a number
        flags = [*FLAGS, *strict, *first.flags]
        log = _run_compiler(first.language, flags, text, folder)
        if _OVERRUN_WARNING in log:
            if len(units) > 1:  # a failed batch is split, so that only the suspects get the checks
                raise CompileError(log)
            _run_compiler(first.language, [*flags, *_BOUNDS_CHECKS], text, folder)
        code = (folder / ".library").read_bytes()
    return [Binary.of(first.language, code, names) for names in symbols]


def _run_compiler(language: str, flags: list[str], text: str, folder: Path) -> str:
    """Writes `.library` in the folder, and returns the warnings."""
    arguments = [*command(language), *flags, "-I.", "-x", language, "-", "-o", ".library", "-lm", "-ldl"]
    try:
        done = subprocess.run(arguments, input=text.encode(), cwd=folder, capture_output=True)
    except FileNotFoundError as error:
        raise CompileError(f"this worker has no {language} compiler: {error}") from None
    log = done.stderr.decode(errors="replace")
    if done.returncode:
        died = done.returncode < 0 or not log
        raise CompileError(f"the compiler died ({done.returncode})\n{log}" if died else log, was_killed=died)
    return log


def _export(symbol: str, entry: Entry, is_c: bool) -> str:
    pointer = "shapetune_args[{}]" if is_c else "shapetune_pointer{{shapetune_args[{}]}}"
    arguments = ", ".join(
        f"*({DTYPES[dtype].c} *)shapetune_args[{index}]" if dtype else pointer.format(index)
        for index, dtype in enumerate(entry.parameters)
    )
    linkage, deduced = ("", "__auto_type") if is_c else ('extern "C" ', "auto")
    # Calling through a volatile pointer keeps the kernel from being compiled a second time, inlined.
    return (
        f'{linkage}__attribute__((__visibility__("default"))) void {symbol}(void **shapetune_args) {{ '
        f"{deduced} volatile shapetune_entry = &{entry.name}; "
        f"shapetune_entry({arguments}); }}\n"
    )
