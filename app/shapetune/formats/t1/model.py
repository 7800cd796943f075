"""T1's fields that mean something here, with those that Kernel Tuner adds. Any other is named as unused."""

from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field
from pydantic.alias_generators import to_pascal

from shapetune.formats.notes import Notes
from shapetune.spec.model import Number
from shapetune.tuning.key import read_value

_ADVICE = {
    "Search": "the search here is shapetune's own",
    "Budget": "a budget belongs to a tune: give it --seconds or --evaluations",
    "Device": "a device belongs to a tune: give it --device",
    "SimulationInput": "import that file too, and it guides the search",
    "OutputFile": "`shapetune export` writes results",
    "OutputFormat": "`shapetune export` writes results",
    "RandomSeed": "each check draws fresh inputs",
}
_LABELS = ("BenchmarkName", "FormatVersion", "Parameters", "$schema")  # nothing is lost with these


def _listed(value: object) -> object:
    return value if isinstance(value, list) else [value]


def _read(value: object) -> object:
    return read_value(value) if isinstance(value, str) else value


T = TypeVar("T")
Several = Annotated[list[T], Field(fail_fast=True)]  # each mistake that is reported takes memory
Texts = Annotated[Several[str], BeforeValidator(_listed)]


class _Part(BaseModel):
    model_config = ConfigDict(alias_generator=to_pascal, extra="allow", coerce_numbers_to_str=True, defer_build=True)


class Parameter(_Part):
    name: str
    type: str | None = None
    values: str | list[Any]
    default: Any = None


class T1Condition(_Part):
    expression: str


class T1Space(_Part):
    tuning_parameters: Several[Parameter]
    conditions: Several[T1Condition] | None = None


class Extent(_Part):
    x: str
    y: str = "1"
    z: str = "1"


class Argument(_Part):
    name: str | None = None
    type: str
    memory_type: Literal["Scalar", "Vector", "Local", "Symbol"]
    mem_type: Literal["Constant", "Global"] | None = None
    access_type: Literal["ReadOnly", "WriteOnly", "ReadWrite"] | None = None
    output: bool | None = None
    size: str | None = None
    type_size: int | None = None
    fill_type: str | None = None
    fill_value: Annotated[Number | None, BeforeValidator(_read)] = None


class Expectation(_Part):
    name: str | None = None
    target_name: str
    fill_type: str | None = None
    fill_value: Any = None
    data_source: Any = None
    validation_method: str | None = None
    validation_threshold: float | None = Field(None, ge=0)


class T1Kernel(_Part):
    language: str
    kernel_name: str
    kernel_file: str
    compiler_options: Several[str] | None = None
    local_size: Extent | None = None
    global_size: Extent | None = None
    global_size_type: Literal["CUDA", "OpenCL", "Vulkan"] | None = None
    problem_size: Annotated[Texts, Field(min_length=1, max_length=3)] | None = None
    grid_div_x: Texts | None = None
    grid_div_y: Texts | None = None
    grid_div_z: Texts | None = None
    shared_memory: str | None = None
    arguments: Several[Argument] = Field(min_length=1)
    reference_arguments: Several[Expectation] | None = None


class T1Input(_Part):
    general: _Part | None = None
    benchmark_config: dict[str, Any] | None = None
    configuration_space: T1Space
    kernel_specification: T1Kernel


def note_unused(part: _Part, notes: Notes, place: str = "") -> None:
    for name, value in (part.model_extra or {}).items():
        if name not in _LABELS and value not in (None, False, "", [], {}):
            notes.add(place + name, "; ".join(filter(None, ["not used", _ADVICE.get(name)])))
    for name, field in type(part).model_fields.items():
        value = getattr(part, name)
        members = {f"[{i}]": item for i, item in enumerate(value)} if isinstance(value, list) else {"": value}
        for index, member in members.items():
            if isinstance(member, _Part):
                note_unused(member, notes, f"{place}{field.alias}{index}.")
