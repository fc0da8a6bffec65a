"""The part of the predict report that says where each measured run's server settings came from."""

from __future__ import annotations

from datetime import datetime
from typing import Literal

from pydantic import Field

from inferaudit.models import Model
from inferaudit.runs.origin import Origin


class SettingSource(Model):
    value: bool | int | None = Field(description="Null if unknown")
    source: Origin
    path: str | None = Field(None, description="The log or the step stream that states it")


class Evidence(Model):
    value: bool | float
    source: Literal["flag", "config", "stream", "result", "metrics", "log", "settings", "name"]
    path: str | None = Field(None, description="The file that shows it, if that is not the result")

    @property
    def place(self) -> str:
        words = {"config": "the model's config.json", "name": "the model's name", "settings": "the run's settings"}
        return self.path or words.get(self.source, f"the {self.source}")


class RunSources(Model):
    path: str
    line: int
    detailed: bool = Field(description="Whether the result has each request's lengths")
    settings: dict[str, SettingSource] = Field(description="mns, mbbt, kv_tokens, async_scheduling and block_size")
    has_experts: Evidence | None = Field(None, description="Whether it is a mixture of experts; null if nothing says")
    cached_share: Evidence | None = Field(
        None, description="Of prompt tokens, the share that hit the prefix cache; null if nothing says"
    )
    date: datetime | None = Field(None, description="When it was measured, if its result says")

    @property
    def assumed(self) -> list[str]:
        return [name for name, setting in self.settings.items() if setting.source == "assumed"]
