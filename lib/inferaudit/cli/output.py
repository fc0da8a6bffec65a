"""Delivering a report as JSON and as a page."""

from __future__ import annotations

import os
from collections.abc import Iterable

from pydantic import BaseModel

from inferaudit.errors import InputError
from inferaudit.runtime import storage
from inferaudit.runtime.execution import inside_ray_job


def check_destination(flag: str, path: str | None, folder: bool = False) -> None:
    """Refuse before the work starts, not after it."""
    if path is None:
        return
    if inside_ray_job() and "://" not in path and not os.path.isabs(path):
        raise InputError(f"{flag} {path} would land in Ray's cache of the job's files. Give an absolute path.")
    if not folder and storage.is_folder(path):
        raise InputError(f"{flag} {path} is a folder. Name a file.")


def deliver(
    report: BaseModel, output: str | None, as_json: bool, inputs: Iterable[str | None] = (), html: str | None = None
) -> None:
    inputs = list(inputs)
    text = report.model_dump_json(indent=2) if output or as_json else ""
    if output:
        write("--output", output, text + "\n", inputs)
    if html:
        from inferaudit.report.draw import draw_report

        write("--html", html, draw_report(report), [*inputs, output])
    if as_json:
        print(text)


def write(flag: str, path: str, text: str, kept: Iterable[str | None]) -> None:
    target = storage.identity(path)
    if storage.find(path) and any(other and storage.identity(other) == target for other in kept):
        raise InputError(f"{flag} {path} is one of the inputs or outputs. Name another file.")
    storage.write(path, [text.encode()])
