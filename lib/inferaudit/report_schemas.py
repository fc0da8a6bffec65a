"""JSON Schemas of the reports. `python -m inferaudit.report_schemas DIR` writes one for each command."""

import json
import sys
from pathlib import Path

from pydantic.json_schema import GenerateJsonSchema

from inferaudit import registry


class _Untitled(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: object) -> bool:
        return False  # a field's title would only repeat its key


def write_schemas(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for job in registry.JOBS:
        model = registry.report_model(job)
        schema = model.model_json_schema(by_alias=True, mode="serialization", schema_generator=_Untitled)
        text = json.dumps({"$schema": _Untitled.schema_dialect, **schema}, indent=2)
        (folder / f"{job}.json").write_text(text + "\n", encoding="utf-8")


if __name__ == "__main__":
    write_schemas(Path(sys.argv[1]))
