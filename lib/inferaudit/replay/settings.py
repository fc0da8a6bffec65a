"""What a replay is asked to do."""

from __future__ import annotations

import os
from typing import Self

from pydantic import Field, field_validator, model_validator

from inferaudit.models import Model
from inferaudit.redaction import without_credentials
from inferaudit.runtime import storage

MIN_TOKENS = 8
MIN_FOLDER_TOKENS = 64
FOLDER_CAP = 65_536
NGRAM = "ngram"
"""As `draft`, this is the n-gram drafter. A folder of that name is `./ngram`."""
_NGRAM_LENGTH = 5  # vLLM's default
_DTYPES = {"bf16": "bfloat16", "fp16": "float16", "f16": "float16", "fp32": "float32", "f32": "float32"}


class Settings(Model):
    model: str = Field(min_length=1)
    draft: str | None = None
    k: int = Field(4, ge=1, le=64)
    stride: int = Field(16, ge=1)
    chunk: int = Field(512, ge=1)
    max_tokens: int = Field(0, ge=0)
    """0 is the whole corpus."""
    dtype: str | None = None
    device: str | None = None
    gate: bool = False
    verify: bool = False
    """Whether each chain is also verified on the drafts themselves."""
    temperature: float = Field(0, ge=0)
    greedy_drafts: bool = False
    """Whether the drafter picks greedily even though the model samples."""
    prompt_lookup_min: int | None = Field(None, ge=1, le=1024)
    prompt_lookup_max: int | None = Field(None, ge=1, le=1024)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        shortest, longest = self.prompt_lookup_min, self.prompt_lookup_max
        if self.draft == NGRAM:
            self.prompt_lookup_min = shortest or longest or _NGRAM_LENGTH
            self.prompt_lookup_max = longest or shortest or _NGRAM_LENGTH
            if self.prompt_lookup_min > self.prompt_lookup_max:
                raise ValueError("--prompt-lookup-min must not exceed --prompt-lookup-max")
        elif shortest or longest:
            raise ValueError("--prompt-lookup-min and --prompt-lookup-max need --draft ngram")
        if self.temperature and not self.verify:
            raise ValueError("--temperature only affects verification, so it cannot go with --no-verify")
        self.greedy_drafts = self.greedy_drafts and self.temperature > 0
        return self

    @field_validator("model", "draft")
    @classmethod
    def _absolute_if_local(cls, name: str | None) -> str | None:
        """Resolve a local path, since workers have another current folder and a rerun may spell it differently."""
        if name and name != NGRAM and os.path.exists(os.path.expanduser(name)):
            return storage.identity(name)
        return name and without_credentials(name)

    @field_validator("dtype", "device")
    @classmethod
    def _usual_spelling(cls, name: str | None) -> str | None:
        return name and _DTYPES.get(name.lower(), name.lower())

    @property
    def first_row_tokens(self) -> int:
        """The shortest corpus in which a position is scored."""
        return max(MIN_TOKENS, self.stride + self.k)
