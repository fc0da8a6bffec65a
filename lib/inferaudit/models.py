"""pydantic bases for the edges: what users give us, and what we report."""

from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from inferaudit.errors import InputError

M = TypeVar("M", bound=BaseModel)


class Model(BaseModel):
    """Settings and reports: no unknown keys, and no NaN, which JSON cannot carry."""

    model_config = ConfigDict(
        extra="forbid", allow_inf_nan=False, serialize_by_alias=True, validate_by_name=True, defer_build=True
    )


class Foreign(BaseModel):
    """A document that another program wrote: unknown keys are ignored, and known ones are never coerced."""

    model_config = ConfigDict(strict=True, allow_inf_nan=False, defer_build=True)


def explain(error: ValidationError) -> str:
    """The first problem, by key. It never quotes the value, which may be private."""
    first = error.errors(include_input=False)[0]
    key = ".".join(map(str, first["loc"]))
    if first["type"] == "missing":
        return f"{key} is missing"
    if first["type"] in ("model_type", "dict_type"):
        return f"{key or 'the value'} should be a JSON object"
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
