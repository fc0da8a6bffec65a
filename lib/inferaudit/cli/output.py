"""Delivering a report as JSON and as a page."""

from __future__ import annotations

import os

from pydantic import BaseModel

from inferaudit.errors import InputError
from inferaudit.runtime import storage
from inferaudit.runtime.execute.execution import inside_ray_job
from inferaudit.runtime.storage import destinations

_SIGNATURES = {
    "--output": rb'\n  "schema": "(inferaudit-(?!steps)[a-z]+|action-aware-constraint-pilot-audit)-v\d+"',
    "--html": rb"(?is)\A<!doctype html>.{0,2000}inferaudit",
}


def check_destination(flag: str, path: str | None, folder: bool = False) -> None:
    """Claim a file that the command writes. A job claims its own destinations, which are marked `folder` here."""
    if path is not None and inside_ray_job() and "://" not in path and not os.path.isabs(path):
        raise InputError(f"{flag} {path} would land in Ray's cache of the job's files. Give an absolute path.")
    if not folder:
        destinations.claim_file(flag, path, _SIGNATURES.get(flag))


def deliver(report: BaseModel, output: str | None, as_json: bool, html: str | None = None) -> None:
    text = report.model_dump_json(indent=2) if output or as_json else ""
    if output:
        storage.write(output, [text.encode(), b"\n"])
    if html:
        from inferaudit.report.draw import draw_report

        storage.write(html, [draw_report(report).encode()])
    if as_json:
        print(text)
