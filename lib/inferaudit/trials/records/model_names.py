"""Short names for models, which still tell two owners or revisions of one name apart."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from inferaudit.redaction import digest, holds_credential


def short_names(models: Iterable[str]) -> dict[str, str]:
    """`org/large@abc` is `large`, with as much of the rest as it takes to differ from the other models."""
    namesakes = defaultdict[str, set[str]](set)
    for model in models:
        namesakes[_shortened(model, 1, False)].add(model)
    names: dict[str, str] = {}
    for group in namesakes.values():
        names |= next(forms for forms in _forms(group) if len(set(forms.values())) == len(group))
    return {model: digest(model) if holds_credential(name) else name for model, name in names.items()}


def pair_name(sender: str, receiver: str) -> str:
    return f"{sender}->{receiver}" if sender else receiver


def _forms(models: Collection[str]) -> Iterator[dict[str, str]]:
    """Ways to name the models, from the shortest to their full names."""
    for parts in range(1, max(model.count("/") for model in models) + 2):
        for with_revision in (False, True):
            yield {model: _shortened(model, parts, with_revision) for model in models}


def _shortened(model: str, parts: int, with_revision: bool) -> str:
    path, at, revision = model.partition("@")
    return "/".join(path.split("/")[-parts:]) + (at + revision if with_revision else "")
