"""A valid set, with its version and its candidates."""

import hashlib
import json

from pydantic import ValidationError

from shapetune.spec.candidates import MAX_LISTED, Candidate, Candidates, combinations, count
from shapetune.spec.errors import SpecError, invalid, unknown
from shapetune.spec.model import ExpressionBudget, SetSpec
from shapetune.spec.validation import key_fields, validate, validate_flags


class KernelSet:
    def __init__(self, spec: SetSpec) -> None:
        validate(spec)
        self.spec = spec
        self.name = spec.name
        self.dimensions = spec.dimensions
        self.key_fields = key_fields(spec)
        self.layout_variables = spec.layout_variables
        # A key's text leaves these out while they are at their defaults.
        self.optional_fields = self.key_fields.keys() & {*spec.defaults, *self.layout_variables}
        self.candidates = Candidates(spec.tunables)
        self.references = self._references()
        # Defaults are left out, so that a field added to the format changes no stored set's version.
        self.document = spec.model_dump(mode="json", exclude_defaults=True)
        canonical = json.dumps(self.document, sort_keys=True, separators=(",", ":"))
        self.version = hashlib.sha256(canonical.encode()).hexdigest()[:24]

    @classmethod
    def parse(cls, document: object) -> "KernelSet":
        kernel_set = cls(_spec_of(document, ExpressionBudget()))
        validate_flags(kernel_set.spec)
        return kernel_set

    @classmethod
    def stored(cls, document: object, version: str | None = None) -> "KernelSet":
        """One that a service has accepted. It opens though its flags may be refused now, and keeps its version."""
        kernel_set = cls(_spec_of(document))
        kernel_set.version = version or kernel_set.version
        return kernel_set

    def _references(self) -> list[Candidate]:
        """Those that may act as the reference; the first that serves a shape does."""
        reference = self.spec.reference
        if isinstance(reference, str):
            if reference in self.candidates:
                return [self.candidates[reference]]
            tunables = {tunable.name: tunable for tunable in self.spec.tunables}
            if reference not in tunables:
                raise SpecError("reference", unknown("tunable", reference, tunables))
        kernel = tunables[reference] if isinstance(reference, str) else reference
        if count(kernel) > MAX_LISTED:
            raise SpecError("reference", f"it has more than {MAX_LISTED} candidates; name one of them")
        return [Candidate.of(kernel, params) for params in combinations(kernel)]


def _spec_of(document: object, budget: ExpressionBudget | None = None) -> SetSpec:
    try:
        return SetSpec.model_validate(document, context=budget)
    except ValidationError as error:
        raise invalid(error.errors()) from None
