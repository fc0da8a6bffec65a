"""The JSON file beside a dump, which gives its size. `replay` writes it, and `acceptance` and `bank` check it."""

from typing import Any, Literal

from pydantic import Field

from inferaudit.models import Foreign

SIDECAR = ".meta.json"


class OfDrafts(Foreign):
    """Another program's sidecar may have none of these keys."""

    n_rows: int | None = None
    n_bytes: int | None = None
    draft_cost: float | None = Field(default=None, ge=0)


class OfHiddens(Foreign):
    n_tokens: int = Field(ge=0)
    n_embd: int = Field(ge=0)
    dtype: Literal["f16", "bf16", "f32", "f64"] = "f32"
    """Older writers state none, and wrote float32."""
    bg: list[Any] | None = None
    """The model's greedy pick at each position."""

    @property
    def size(self) -> int:
        """The bytes of the finished dump."""
        return self.n_tokens * self.n_embd * int(self.dtype[-2:]) // 8
