"""The clients of Google Cloud Storage, Azure and the Hugging Face Hub, behind one small interface.

Each is the provider's fsspec file system, which finds the usual credentials. None keeps a listing between calls.
"""

from __future__ import annotations

import logging
import os
from typing import Any, Protocol

from inferaudit.errors import InputError
from inferaudit.runtime.storage.s3 import ObjectState

Listing = dict[str, ObjectState | None]
"""By name relative to the folder. A subfolder has no state."""
_UNCACHED = {"use_listings_cache": False, "skip_instance_cache": True}

# These log their failures, with tracebacks and addresses, to standard error unless they have a handler.
for _library in ("gcsfs", "adlfs", "azure", "google"):
    logging.getLogger(_library).addHandler(logging.NullHandler())


class Client(Protocol):
    """Paths have no scheme. A missing object or folder raises FileNotFoundError."""

    def stat(self, path: str) -> ObjectState | None:
        """None for a folder."""

    def is_folder(self, path: str) -> bool: ...

    def listing(self, path: str, recursive: bool) -> Listing: ...

    def read(self, path: str, start: int, stop: int) -> bytes: ...


class _Buckets:
    def __init__(self, files: Any, version_key: str) -> None:
        self._files, self._version_key = files, version_key

    def _state(self, info: dict[str, Any]) -> ObjectState | None:
        if info["type"] != "file" or info["name"].endswith("/"):  # consoles mark a folder with such an object
            return None
        return ObjectState(int(info["size"]), str(info[self._version_key]).strip('"'))

    def stat(self, path: str) -> ObjectState | None:
        return self._state(self._files.info(path))

    def is_folder(self, path: str) -> bool:
        return self.stat(path) is None

    def listing(self, path: str, recursive: bool) -> Listing:
        infos = self._files.find(path, detail=True).values() if recursive else self._files.ls(path, detail=True)
        named = ((info["name"].rstrip("/"), info) for info in infos)
        return {name[len(path) + 1 :]: self._state(info) for name, info in named if name.startswith(f"{path}/")}

    def read(self, path: str, start: int, stop: int) -> bytes:
        return bytes(self._files.cat_file(path, start=start, end=stop))


def google(_account: str) -> Client:
    from gcsfs.core import GCSFileSystem

    # As in Google's own client, an emulator is sent no credentials.
    token = "anon" if os.environ.get("STORAGE_EMULATOR_HOST") else None
    return _Buckets(GCSFileSystem(token=token, access="read_only", requests_timeout=120, **_UNCACHED), "generation")


def azure(account: str) -> Client:
    from adlfs import AzureBlobFileSystem

    files = AzureBlobFileSystem(account_name=account or None, **_UNCACHED)
    if account and files.service_client.account_name != account:
        raise InputError(f"AZURE_STORAGE_CONNECTION_STRING is not for the account {account}. Change or unset it.")
    return _Buckets(files, "etag")


class Hub:
    """The Hub's file system lists a whole folder for each read, so it only resolves paths here.

    A version is the hash that the Hub gives as a file's ETag: SHA-256 for a large file, else the Git blob's id.
    """

    def __init__(self, _account: str) -> None:
        from huggingface_hub import HfApi, HfFileSystem

        self._api = HfApi(endpoint=os.environ.get("HF_ENDPOINT", "").rstrip("/") or None)
        self._files = HfFileSystem(endpoint=self._api.endpoint, **_UNCACHED)

    def _resolve(self, path: str) -> tuple[dict[str, Any], str]:
        """The repository, as the Hub's functions take it, and the path in it."""
        try:
            resolved: Any = self._files.resolve_path(path)
            repository = {"repo_id": resolved.repo_id, "repo_type": resolved.repo_type, "revision": resolved.revision}
        except (FileNotFoundError, ValueError, AttributeError):  # the last for a bucket
            raise InputError(
                f"hf://{path}: no such repository or revision. Write hf://datasets/OWNER/NAME[@REVISION]/PATH, "
                "without datasets/ for a model. For a private one, set HF_TOKEN or run 'hf auth login'."
            ) from None
        return repository, resolved.path_in_repo

    def _url(self, path: str) -> str:
        from huggingface_hub import hf_hub_url

        repository, inner = self._resolve(path)
        return str(hf_hub_url(filename=inner, endpoint=self._api.endpoint, **repository))

    def stat(self, path: str) -> ObjectState | None:
        if not self._resolve(path)[1]:
            return None
        metadata = self._api.get_hf_file_metadata(url=self._url(path))
        if metadata.size is None or not metadata.etag:
            raise InputError(f"hf://{path}: the server gives no size or ETag. Check HF_ENDPOINT.")
        return ObjectState(metadata.size, metadata.etag)

    def is_folder(self, path: str) -> bool:
        repository, inner = self._resolve(path)
        return not inner or any(True for _ in self._api.list_repo_tree(path_in_repo=inner, **repository))

    def listing(self, path: str, recursive: bool) -> Listing:
        from huggingface_hub import RepoFile

        repository, inner = self._resolve(path)
        listing: Listing = {}
        for item in self._api.list_repo_tree(path_in_repo=inner, recursive=recursive, **repository):
            name = item.path[len(inner) :].lstrip("/")
            if isinstance(item, RepoFile):
                listing[name] = ObjectState(item.size, item.lfs.sha256 if item.lfs else item.blob_id)
            else:
                listing[name] = None
        return listing

    def read(self, path: str, start: int, stop: int) -> bytes:
        from huggingface_hub.utils import build_hf_headers, get_session, hf_raise_for_status

        headers = build_hf_headers() | {"Range": f"bytes={start}-{stop - 1}", "Accept-Encoding": "identity"}
        response = get_session().get(self._url(path), headers=headers, follow_redirects=True, timeout=20)
        hf_raise_for_status(response)
        # A server may answer with the whole file.
        return bytes(response.content if response.status_code == 206 else response.content[start:stop])
