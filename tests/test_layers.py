"""Imports point one way, as docs/architecture.md lists the packages."""

import ast
import re
from collections import Counter

from tests.sets import ROOT

SOURCE = ROOT / "app/shapetune"
ORDER = [
    f"shapetune.{name.replace('/', '.')}"
    for name in re.findall(r"^\| `([\w/]+)/` \|", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE)
]
RUNS_KERNELS = ["shapetune.devices", "shapetune.server.sandbox", "shapetune.server.worker"]
HTTP = ["fastapi", "starlette"]
ALSO_FORBIDDEN = {
    "client": ["shapetune.server"],
    "server.store": RUNS_KERNELS + HTTP,
    "server.service": RUNS_KERNELS + HTTP,
    "server.api": RUNS_KERNELS,
    "server.dashboard": RUNS_KERNELS,
}


def imports_of(package):
    for path in (ROOT / "app" / package.replace(".", "/")).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                yield from ((path.name, f"{node.module}.{alias.name}") for alias in node.names)
            elif isinstance(node, ast.Import):
                yield from ((path.name, alias.name) for alias in node.names)


def is_in(name, packages):
    return any(f"{name}.".startswith(f"{package}.") for package in packages)


def test_every_package_is_listed():
    folders = [*SOURCE.glob("*/__init__.py"), *SOURCE.glob("server/*/__init__.py")]
    assert {".".join(path.parent.relative_to(SOURCE.parent).parts) for path in folders} == {*ORDER, "shapetune.server"}


def test_each_package_imports_only_those_above_it():
    for place, package in enumerate(ORDER):
        forbidden = ORDER[place + 1 :] + ALSO_FORBIDDEN.get(package.removeprefix("shapetune."), [])
        assert [found for found in imports_of(package) if is_in(found[1], forbidden)] == [], package
    assert all(is_in(name, ORDER[:1]) for _, name in imports_of(ORDER[0]) if is_in(name, ["shapetune"]))


def test_each_class_name_is_defined_once():
    trees = (ast.parse(path.read_text()) for path in SOURCE.rglob("*.py"))
    names = Counter(node.name for tree in trees for node in tree.body if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1 and not name.startswith("_")] == []
