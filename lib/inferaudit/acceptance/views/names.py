"""What the answer calls its input, each arm and each server."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from os.path import commonprefix

from inferaudit.acceptance.report import AcceptanceReport, Dump
from inferaudit.text import common_folder, count


def differing_parts(paths: Iterable[str]) -> dict[str, str]:
    """Name each path without the folders that all start with, and the names that all end with."""
    parts = {path: path.split("/") for path in paths}
    if len(parts) < 2:
        return dict.fromkeys(parts, "")
    start = _shared([names[:-1] for names in parts.values()])
    end = _shared([names[start + 1 :][::-1] for names in parts.values()])
    return {path: "/".join(names[start : len(names) - end]) for path, names in parts.items()}


def subject_of(report: AcceptanceReport) -> str:
    paths = [file.path for file in report.files if file.role == "dump"]
    return _arm(paths or [finding.path or "" for finding in report.findings[:1]])


def both_arms(files: Sequence[Dump]) -> str | None:
    measured, baseline = ([file.path for file in files if file.role == role] for role in ("dump", "baseline"))
    return f"This compares {_arm(measured)} with the baseline, {_arm(baseline)}." if measured and baseline else None


def _arm(paths: list[str]) -> str:
    if len(paths) == 1:
        return paths[0]
    if not paths or (folder := common_folder(paths)) == ".":
        return f"{paths[0]} and {count(len(paths) - 1, 'other file')}" if paths else "no files"
    return f"{folder} ({count(len(paths), 'file')})"


def _shared(parts: list[list[str]]) -> int:
    return len(commonprefix(parts))  # noqa: RUF071 (these are lists of names)
