"""A valid set, with its version and its candidates."""

import hashlib
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

from pydantic import ValidationError

from shapetune.spec.errors import SpecError, describe, unknown
from shapetune.spec.expression import Expression, Scope
from shapetune.spec.model import Reference, SetSpec, TunableSpec
from shapetune.spec.validation import key_fields, validate

MAX_CANDIDATES = 10_000


@dataclass(frozen=True, eq=False)
class Candidate:
    """A kernel with one value for each of its params."""

    name: str
    kernel: TunableSpec | Reference
    params: Mapping[str, Any]

    def unmet(self, scope: Scope) -> Expression | None:
        """The first of its `requires` that does not hold."""
        if not self.kernel.requires:
            return None
        scope = {**scope, **self.params}
        return next((condition for condition in self.kernel.requires if not condition.value(scope)), None)


class KernelSet:
    def __init__(self, spec: SetSpec) -> None:
        validate(spec)
        if sum(math.prod(map(len, tunable.params.values())) for tunable in spec.tunables) > MAX_CANDIDATES:
            raise SpecError("tunables", f"their params make more than the {MAX_CANDIDATES} candidates allowed")
        self.spec = spec
        self.name = spec.name
        self.dimensions = spec.dimensions
        self.key_fields = key_fields(spec)
        self.candidates = {c.name: c for tunable in spec.tunables for c in _expand(tunable)}
        self.references = self._references()
        # Defaults are left out, so that a field added to the format changes no stored set's version.
        self.document = spec.model_dump(mode="json", exclude_defaults=True)
        canonical = json.dumps(self.document, sort_keys=True, separators=(",", ":"))
        self.version = hashlib.sha256(canonical.encode()).hexdigest()[:24]

    @classmethod
    def parse(cls, document: object) -> "KernelSet":
        try:
            return cls(SetSpec.model_validate(document))
        except ValidationError as error:
            raise SpecError("", describe(error.errors())) from None

    def _references(self) -> list[Candidate]:
        """Those that may act as the reference; the first that serves a shape does."""
        reference = self.spec.reference
        if isinstance(reference, Reference):
            return _expand(reference)
        named = [c for c in self.candidates.values() if reference in (c.name, c.kernel.name)]
        if not named:
            raise SpecError("reference", unknown("tunable", reference, (t.name for t in self.spec.tunables)))
        return named


def _expand(kernel: TunableSpec | Reference) -> list[Candidate]:
    candidates = []
    for values in product(*kernel.params.values()):
        params = dict(zip(kernel.params, values, strict=True))
        label = ",".join(f"{name}={value}" for name, value in params.items())
        candidates.append(Candidate(f"{kernel.name}[{label}]" if label else kernel.name, kernel, params))
    return candidates
