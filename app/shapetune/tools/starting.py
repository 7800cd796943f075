"""A set that works, to edit into one's own."""

import os
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from shapetune.client.errors import InvalidRequest, refusal
from shapetune.spec.errors import invalid
from shapetune.spec.model import Name


def init_set(folder: str | os.PathLike[str]) -> Path:
    """Write a set that is named after `folder`, with a C and a CUDA kernel. Returns its file, and replaces none."""
    folder = Path(folder)
    try:
        name = TypeAdapter(Name).validate_python(folder.resolve().name)
    except ValidationError as error:
        raise refusal(invalid(error.errors())) from None
    files = {folder / f"{name}{file.suffix}": file for file in Path(__file__).with_name("starter").iterdir()}
    if taken := [path for path in files if os.path.lexists(path)]:
        raise InvalidRequest(f"{min(taken)} exists already")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path, template in files.items():
            path.write_text(template.read_text().replace("NAME", name))
    except OSError as error:
        raise InvalidRequest(f"cannot write {error.filename}: {error.strerror}") from None
    return folder / f"{name}.toml"
