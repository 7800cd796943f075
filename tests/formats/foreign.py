"""Other tuners' files: small ones made here, and the real ones where they are at hand."""

import json
from importlib.util import find_spec
from pathlib import Path

import pytest

from shapetune.formats.reading import read_file
from tests.sets import ROOT

SHARED = ROOT.parent / "shared/formats"


def real(name):
    if not (SHARED / name).exists():
        pytest.skip(f"needs ../shared/formats/{name}, which is not ours to ship")
    return SHARED / name


def published_schema(name):
    if not (package := find_spec("kernel_tuner")):
        pytest.skip("needs the published schemas, which ship with Kernel Tuner (the bench extra)")
    return json.loads((Path(package.origin).parent / "schema" / name).read_text())


def t4_result(config, time, invalidity="correct", **fields):
    measurements = [{"name": "time", "value": time, "unit": ""}]
    required = {"configuration": config, "times": {}, "invalidity": invalidity, "correctness": 1}
    return required | {"measurements": measurements} | fields


def cache_text(entries, params=("B",), **header):
    """As Kernel Tuner leaves it until its run ends: a line and a comma for each result, and no closing braces."""
    fields = {"device_name": "Some GPU", "kernel_name": "scale<float>", "tune_params_keys": list(params), **header}
    lines = (json.dumps({",".join(str(entry[name]) for name in params): entry})[1:-1] for entry in entries)
    return json.dumps(fields | {"cache": {}}, indent="")[:-3] + "".join(f"\n{line}," for line in lines)


def read(folder, contents, name="s", **options):
    data = json.dumps(contents) if isinstance(contents, dict | list) else contents
    (folder / "file.json").write_bytes(data.encode() if isinstance(data, str) else data)
    return read_file(folder / "file.json", name, **options)


def notes_of(reading):
    return "\n".join(f"{note.field}: {note.message}" for note in reading.notes)
