"""Checks a manifest against a published schema, tightened so that a misspelt key fails."""

from jsonschema import Draft7Validator
from jsonschema.validators import extend


def _listed_properties_only(validator, properties, instance, schema):
    """A schema that lists an object's keys admits no others, whatever it says itself."""
    yield from Draft7Validator.VALIDATORS["properties"](validator, properties, instance, schema)
    if not isinstance(schema.get("additionalProperties"), dict):
        yield from Draft7Validator.VALIDATORS["additionalProperties"](validator, False, instance, schema)


_Tight = extend(Draft7Validator, {"properties": _listed_properties_only})


def faults(document, schema):
    # With "$schema", jsonschema would go back to its own validator on following a reference to the root.
    schema = {key: value for key, value in schema.items() if key != "$schema"}
    return [f"{error.json_path}: {error.message}" for error in _Tight(schema).iter_errors(document)]
