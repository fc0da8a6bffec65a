"""pydantic bases for the edges: what users give us, and what we report."""

from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, ValidatorFunctionWrapHandler, model_validator

from inferaudit.errors import InputError

M = TypeVar("M", bound=BaseModel)
EXACT_BELOW = 2**53
"""From here on, a float cannot tell a whole number from the next."""
_FIELD_SETS: dict[tuple[Any, ...], set[str]] = {}


class Model(BaseModel):
    """Settings and reports: no unknown keys, and no NaN, which JSON cannot carry."""

    model_config = ConfigDict(
        extra="forbid", allow_inf_nan=False, serialize_by_alias=True, validate_by_name=True, defer_build=True
    )

    @classmethod
    def __pydantic_init_subclass__(cls, **_options: Any) -> None:
        """For `lean_copy`: a class takes the keys that its objects share only from its first instances."""
        first = object.__new__(cls)
        for name in cls.model_fields:
            object.__setattr__(first, name, None)

    def model_post_init(self, _context: Any, /) -> None:
        object.__setattr__(self, "__pydantic_fields_set__", _shared_field_set(self))


def _shared_field_set(model: BaseModel) -> set[str]:
    """Share the set of given fields. It is most of the memory of a report with a model for each file."""
    given = model.__pydantic_fields_set__
    return _FIELD_SETS.setdefault((type(model), *given), given)


class Foreign(BaseModel):
    """A document that another program wrote: unknown keys are ignored, and of known ones only `8.0` is coerced."""

    model_config = ConfigDict(strict=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="wrap")
    @classmethod
    def _accept_whole_floats(cls, value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        try:
            return validate(value)
        except ValidationError as error:
            if not any(problem["type"] == "int_type" and type(problem["input"]) is float for problem in error.errors()):
                raise
        return validate(_with_whole_numbers(value))


def lean_copy(model: M, fields: dict[str, Any] | None = None) -> M:
    """Copy a model, with these values if given, unvalidated, in a third of the memory.

    An object whose attributes are set one by one needs no dict of its own: it shares its keys with its class (PEP 412).
    """
    copy, set_attribute = object.__new__(type(model)), object.__setattr__
    for name, value in (fields or vars(model)).items():
        set_attribute(copy, name, value)
    set_attribute(copy, "__pydantic_fields_set__", _shared_field_set(model))
    set_attribute(copy, "__pydantic_extra__", None)
    set_attribute(copy, "__pydantic_private__", None)
    return copy


def whole_number(value: Any) -> Any:
    """8 for the `8.0` that pandas writes, and any other value as it is."""
    return int(value) if type(value) is float and value.is_integer() and abs(value) < EXACT_BELOW else value


def _with_whole_numbers(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_whole_numbers(child) for key, child in value.items()}
    return list(map(_with_whole_numbers, value)) if isinstance(value, list) else whole_number(value)


def explain(error: ValidationError) -> str:
    """The first problem, by key. It never quotes the value, which may be private."""
    first = error.errors()[0]
    key = ".".join(map(str, first["loc"]))
    if first["type"] == "missing":
        return f"{key} is missing"
    if first["type"] in ("model_type", "dict_type"):
        return f"{key or 'the value'} should be a JSON object"
    given = first["input"]
    if first["type"] == "int_type" and type(given) is float and given.is_integer() and abs(given) >= EXACT_BELOW:
        return f"{key} is a float too large to have kept all its digits: write it as an integer"
    problem = first["msg"].removeprefix("Value error, ")
    return (
        problem.replace("Input", key or "the value", 1) if problem.startswith("Input") else f"{key} {problem}".strip()
    )


def settings(model: type[M], **values: Any) -> M:
    """Validate a caller's settings. None means "not given"."""
    try:
        return model.model_validate({key: value for key, value in values.items() if value is not None})
    except ValidationError as error:
        raise InputError(explain(error)) from None
