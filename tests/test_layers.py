"""Imports point one way, as docs/architecture.md lists the packages."""

import ast
import re

from tests.sets import ROOT

SOURCE = ROOT / "app/shapetune"
SERVICE = {"store", "worker", "api"}


def imports_of(package):
    for path in (SOURCE / package).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and (parts := node.module.split("."))[0] == "shapetune":
                yield from ((path.name, name) for name in parts[1:2] or [alias.name for alias in node.names])


def test_each_package_imports_only_those_above_it():
    order = re.findall(r"^\| `(\w+)/`", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE)
    assert set(order) == {path.parent.name for path in SOURCE.glob("*/__init__.py")}
    for place, package in enumerate(order):
        forbidden = {
            *order[place + 1 :],
            *{"client": SERVICE, "api": {"worker", "compilers", "devices"}}.get(package, ()),
        }
        assert [found for found in imports_of(package) if found[1] in forbidden] == [], package
    assert {name for _, name in imports_of("tuning")} == {"tuning"}
