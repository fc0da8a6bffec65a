"""What Hugging Face's `save_to_disk` says that it wrote: the files in state.json, the splits in dataset_dict.json."""

from __future__ import annotations

import os
from dataclasses import dataclass, field

from pydantic import Field

from inferaudit.errors import DamagedFile
from inferaudit.findings import Finding
from inferaudit.models import Foreign
from inferaudit.runtime import storage
from inferaudit.runtime.decode.documents import read_document
from inferaudit.runtime.execute.each_file import map_files
from inferaudit.runtime.execute.runner import Runner
from inferaudit.runtime.storage import File
from inferaudit.runtime.storage.inputs import Match

_STATE, _SPLITS, _INFO = "state.json", "dataset_dict.json", "dataset_info.json"


class _DataFile(Foreign):
    filename: str


class _State(Foreign):
    files: list[_DataFile] = Field(alias="_data_files")


class _Splits(Foreign):
    splits: list[str]


@dataclass
class DatasetFiles:
    matches: list[Match]
    """Without the files that their dataset no longer lists."""
    lost: list[tuple[str, Finding]] = field(default_factory=list)
    """Errors, each with the folder of its dataset or split."""
    left_out: list[Finding] = field(default_factory=list)


def check(runner: Runner, matches: list[Match]) -> DatasetFiles:
    paths = {match.file.path for match in matches}
    lists = [match.file for match in matches if match.file.name in (_STATE, _SPLITS)]
    checked, listed = DatasetFiles([]), dict[str, set[str]]()
    for file, names in zip(lists, map_files(runner, "Reading lists of files", _read_list, lists), strict=True):
        folder = os.path.dirname(file.path)
        if isinstance(names, Finding):
            # Other programs also keep a state.json.
            if file.name == _SPLITS or os.path.join(folder, _INFO) in paths:
                checked.lost.append((folder, names))
            continue
        wanted = [os.path.join(folder, name, *[_STATE] * (file.name == _SPLITS)) for name in names]
        listed[os.path.normpath(file.path)] = set(map(os.path.normpath, wanted))
        for path in wanted:
            if path not in paths and not storage.find(path):
                message = f"it is missing, though {file.name} lists {'its split' if file.name == _SPLITS else 'it'}"
                lost = Finding(code="missing_file", severity="error", message=message, path=path)
                checked.lost.append((os.path.dirname(path), lost))
    for match in matches:
        path = match.file.path
        if not match.named and path.endswith(".arrow") and _is_dropped(os.path.normpath(path), listed):
            if not match.file.name.startswith("cache-"):
                message = "it was not read, since the dataset does not list it. An earlier save may have left it."
                checked.left_out.append(Finding(code="unlisted_file", severity="warning", message=message, path=path))
        else:
            checked.matches.append(match)
    return checked


def _read_list(file: File) -> list[str] | Finding:
    try:
        document = read_document(file)
        if file.name == _SPLITS:
            return document.validate(_Splits).splits
        return [data_file.filename for data_file in document.validate(_State).files]
    except DamagedFile as error:
        return Finding(code="damaged_file_list", severity="error", message=error.reason, path=file.path)


def _is_dropped(path: str, listed: dict[str, set[str]]) -> bool:
    """Whether it lies in a saved dataset that does not list it, or in a split that the DatasetDict does not list."""
    folder = os.path.dirname(path)
    state, splits = os.path.join(folder, _STATE), os.path.join(os.path.dirname(folder), _SPLITS)
    return state in listed and (path not in listed[state] or (splits in listed and state not in listed[splits]))
