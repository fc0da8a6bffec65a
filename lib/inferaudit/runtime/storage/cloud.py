"""Objects at gs://, az:// and hf://, which are only read. The functions match those of `s3`."""

from __future__ import annotations

import os
import posixpath
import re
import threading
from collections.abc import Callable
from functools import cache
from typing import NamedTuple, TypeVar

from inferaudit.errors import InputError
from inferaudit.runtime.storage import cloud_clients, retries
from inferaudit.runtime.storage.cloud_clients import Client
from inferaudit.runtime.storage.s3 import ObjectState

T = TypeVar("T")


class Provider(NamedTuple):
    name: str
    connect: Callable[[str], Client]
    variables: tuple[str, ...]
    """How the names of its settings start."""
    sign_in: str


_PROVIDERS = {
    "gs": Provider(
        "Google Cloud Storage",
        cloud_clients.google,
        ("GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_CLOUD_", "STORAGE_EMULATOR_HOST", "NO_GCE_CHECK"),
        "Run 'gcloud auth application-default login', or set GOOGLE_APPLICATION_CREDENTIALS.",
    ),
    "az": Provider(
        "Azure",
        cloud_clients.azure,
        ("AZURE_STORAGE_", "AZURE_CLIENT_", "AZURE_TENANT_ID", "AZURE_TOKEN_CREDENTIALS"),
        "Set AZURE_STORAGE_CONNECTION_STRING, or AZURE_STORAGE_ACCOUNT_NAME with AZURE_STORAGE_ACCOUNT_KEY, "
        "AZURE_STORAGE_SAS_TOKEN or 'az login'.",
    ),
    "hf": Provider(
        "the Hugging Face Hub",
        cloud_clients.Hub,
        ("HF_TOKEN", "HF_ENDPOINT"),
        "Set HF_TOKEN or run 'hf auth login', and accept the repository's terms if it is gated.",
    ),
}
_ALIASES = {"gcs": "gs", "abfs": "az", "abfss": "az"}
_SCHEME = re.compile(rf"({'|'.join([*_PROVIDERS, *_ALIASES])}):/+", re.IGNORECASE)  # pathlib leaves one slash
AZURE_ACCOUNT = re.compile(r"(?<=[a-z0-9])@([a-z0-9]+)\.(?:dfs|blob)\.core\.windows\.net(?=/|$)")
"""Follows the container, in abfs://CONTAINER@ACCOUNT.dfs.core.windows.net/PATH."""
_SIGN_IN_ERRORS = {"ClientAuthenticationError", "RefreshError", "DefaultCredentialsError"}
_CONNECTING = threading.Lock()
_connected: set[str] = set()


def is_uri(path: str) -> bool:
    return bool(_SCHEME.match(path))


def _scheme(path: str) -> str:
    scheme = path.partition(":")[0].lower()
    return _ALIASES.get(scheme, scheme)


def normalise(path: str) -> str:
    inner = posixpath.normpath(_SCHEME.sub("/", path, count=1)).lstrip("/")
    if not inner:
        raise InputError(f"{path} names no bucket, container or repository.")
    return f"{_scheme(path)}://{inner}"


def sign_in_advice(path: str) -> str:
    return _PROVIDERS[_scheme(path)].sign_in


def _settings(scheme: str) -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name.startswith(_PROVIDERS[scheme].variables)}


def worker_variables() -> dict[str, str]:
    """Return the variables of the providers that this process has read from so far. Other credentials stay here."""
    return {name: value for scheme in sorted(_connected) for name, value in _settings(scheme).items()}


@cache
def _connect(scheme: str, account: str, *_variables: tuple[str, str]) -> Client:
    """The variables are only the cache's key: a Ray worker's change from one run to the next."""
    return _PROVIDERS[scheme].connect(account)


def _status(error: Exception) -> int | None:
    """The HTTP status, which each library keeps in its own way."""
    if isinstance(error, FileNotFoundError):
        return 404
    if isinstance(error, OSError) and str(error).startswith("Forbidden"):
        return 403
    status = getattr(getattr(error, "response", None), "status_code", None) or getattr(error, "code", None)
    return status if isinstance(status, int) else None


def _failure(uri: str, error: Exception) -> Exception:
    """Sort a library's error. Its words may quote a signed address, so only its kind is passed on."""
    provider, status, kind = _PROVIDERS[_scheme(uri)], _status(error), type(error).__name__
    if isinstance(error, ImportError):
        return InputError(f"{uri}: reading from {provider.name} needs an extra: pip install 'inferaudit[cloud]'")
    if status in (404, 416):  # no such object, or no such range
        return FileNotFoundError()
    if status in (401, 403) or kind in _SIGN_IN_ERRORS:
        return InputError(f"{uri}: access refused. {provider.sign_in}")
    if status and status < 500 and status not in (408, 429):
        return InputError(f"{uri}: the request was refused (HTTP {status}). Check the path.")
    if isinstance(error, ValueError):
        return InputError(f"{uri}: the path or the settings for {provider.name} are not usable. {provider.sign_in}")
    return retries.Transient(f"HTTP {status}" if status else kind)


def _request(uri: str, request: Callable[[Client, str], T], missing: T) -> T:
    """Make a request until it succeeds. No OSError leaves here, so none can be taken for damage to a file."""
    scheme, _, path = uri.partition("://")
    account = ""
    if scheme == "az" and (named := AZURE_ACCOUNT.search(path.partition("/")[0])):
        account, path = named[1], path.replace(named[0], "", 1)

    def attempt() -> T:
        try:
            with _CONNECTING:
                client = _connect(scheme, account, *sorted(_settings(scheme).items()))
                _connected.add(scheme)
            return request(client, path)
        except InputError:
            raise
        except Exception as error:  # the libraries' errors share no class
            raise _failure(uri, error) from None

    try:
        return retries.patiently(attempt, f"{uri}: {_PROVIDERS[scheme].name}", "Check the network")
    except FileNotFoundError:
        return missing


def stat(uri: str) -> ObjectState | None:
    return _request(uri, lambda client, path: client.stat(path), None)


def is_folder(uri: str) -> bool:
    return _request(uri, lambda client, path: client.is_folder(path), False)


def list_folder(uri: str, recursive: bool) -> tuple[dict[str, ObjectState], list[str]]:
    """The objects under a folder by relative name and, unless `recursive`, its subfolders."""
    listing = _request(uri, lambda client, path: client.listing(path, recursive), cloud_clients.Listing())
    folders = [] if recursive else [name for name, state in listing.items() if state is None]
    return {name: state for name, state in listing.items() if state is not None}, folders


def get(uri: str, start: int, stop: int) -> tuple[bytes, ObjectState | None]:
    """Read a range that is not empty. Also return the object's state after the read, or None if it is gone."""
    content = _request(uri, lambda client, path: client.read(path, start, stop), None)
    if (state := stat(uri)) is None or content is None:
        return b"", None
    if len(content) > stop - start:
        raise InputError(f"{uri}: the server does not send ranges of it. Store it without a Content-Encoding.")
    return content, state if len(content) == min(stop, state.size) - start else None
