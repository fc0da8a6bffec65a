"""Delivering a report as JSON."""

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


def deliver(report: BaseModel, output: str | None, as_json: bool, inputs: Iterable[str | None] = ()) -> None:
    if output is None and not as_json:
        return
    text = report.model_dump_json(indent=2)
    if output is not None:
        target = storage.identity(output)
        if any(path and storage.identity(path) == target for path in inputs):
            raise InputError(f"--output {output} is one of the inputs. Name another file.")
        storage.write(output, [text.encode(), b"\n"])
    if as_json:
        print(text)
