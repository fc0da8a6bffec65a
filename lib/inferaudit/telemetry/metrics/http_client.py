"""HTTP requests to the one address that the user gave. `http.client` uses no proxy and follows no redirect."""

from __future__ import annotations

import base64
import http.client
import os
import socket
import threading
from contextlib import closing, suppress
from dataclasses import dataclass, field
from urllib.parse import quote, urlsplit

from inferaudit.errors import InputError, RunFailed
from inferaudit.redaction import without_credentials
from inferaudit.text import printable, shortened

TOKEN, USER, PASSWORD = "INFERAUDIT_HTTP_TOKEN", "INFERAUDIT_HTTP_USER", "INFERAUDIT_HTTP_PASSWORD"
MAX_REPLY_BYTES = 64 * 2**20
_SET_CREDENTIALS = f"{TOKEN}, or {USER} and {PASSWORD}"


class ReplyTooLarge(RunFailed):
    pass


@dataclass(frozen=True)
class Address:
    url: str
    """Without a trailing slash. It holds no credentials, so it may be shown."""
    secure: bool
    host: str
    port: int
    path: str
    authorization: str | None = field(repr=False)
    secrets: tuple[str, ...] = field(repr=False)

    def quoted(self, text: object) -> str:
        """Make the server's own words fit to show: it may repeat the credentials that it was sent."""
        shown = str(text)
        for secret in self.secrets:
            shown = shown.replace(secret, "[redacted]")
        return shortened(printable(shown), 300)


def address_of(url: str) -> Address:
    url = url.strip()
    if "@" in url or "?" in url:
        raise InputError(
            f"{without_credentials(url)}: give the address without a user, a password or a query. "
            f"For credentials, set {_SET_CREDENTIALS}."
        )
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and url.isprintable() and " " not in url:
            parts.hostname.encode("idna")
            secure, path = parts.scheme == "https", parts.path.rstrip("/")
            port = parts.port if parts.port is not None else 443 if secure else 80
            shown = f"{parts.scheme}://{parts.netloc}{path}"
            return Address(shown, secure, parts.hostname, port, quote(path, "/%:"), *_credentials())
    raise InputError(f"{without_credentials(url)} is not an address such as http://HOST:8000")


def _credentials() -> tuple[str | None, tuple[str, ...]]:
    """Return the Authorization header, and the strings that must never be shown."""
    token, user, password = os.environ.get(TOKEN, "").strip(), os.environ.get(USER), os.environ.get(PASSWORD, "")
    if token and (user or password):
        raise InputError(f"Set {_SET_CREDENTIALS}, not both.")
    if token:
        if not (token.isascii() and token.isprintable()):  # http.client would refuse it, and quote it
            raise InputError(f"{TOKEN} holds a line break or another character that HTTP does not allow")
        return f"Bearer {token}", (token,)
    if user or password:
        encoded = base64.b64encode(os.fsencode(f"{user or ''}:{password}")).decode()
        return f"Basic {encoded}", (encoded, password) if password else (encoded,)
    return None, ()


def get(address: Address, target: str, timeout: float) -> tuple[int, bytes]:
    """Return the status and the body. `timeout` covers the whole reply. A network error raises RunFailed."""
    reply, body = _request(address, target, timeout)
    # A web framework may redirect /metrics to /metrics/. The new target is our own, so it cannot lead elsewhere.
    if 300 <= reply.status < 400 and reply.getheader("Location", "").endswith(f"{target}/"):
        reply, body = _request(address, f"{target}/", timeout)
    return reply.status, body


def _request(address: Address, target: str, timeout: float) -> tuple[http.client.HTTPResponse, bytes]:
    kind = http.client.HTTPSConnection if address.secure else http.client.HTTPConnection
    headers = {"Authorization": address.authorization} if address.authorization else {}
    late = threading.Event()
    try:
        with closing(kind(address.host, address.port, timeout=timeout)) as connection:
            connection.connect()
            # A socket's own time-out starts again with each byte that arrives.
            timer = threading.Timer(timeout, _hang_up, (connection.sock, late))
            timer.start()
            try:
                connection.request("GET", target, headers=headers)
                with connection.getresponse() as reply:
                    body = reply.read(MAX_REPLY_BYTES + 1)
            finally:
                timer.cancel()
        if late.is_set():
            raise TimeoutError
    except (OSError, http.client.HTTPException) as error:
        if late.is_set() or isinstance(error, TimeoutError):
            raise RunFailed(f"{address.url} did not answer within {timeout:g} s") from None
        reason = error.strerror if isinstance(error, OSError) else None
        raise RunFailed(f"{address.url}: {reason or 'the reply is cut short, or is not HTTP'}") from None
    if len(body) > MAX_REPLY_BYTES:
        raise ReplyTooLarge(f"{address.url} sent more than {MAX_REPLY_BYTES // 2**20} MiB in one reply")
    if reply.length:
        raise RunFailed(f"{address.url}: the reply is cut short")
    return reply, body


def _hang_up(connected: socket.socket, late: threading.Event) -> None:
    late.set()
    with suppress(OSError):
        connected.shutdown(socket.SHUT_RDWR)


def refusal(address: Address, status: int, hint: str) -> InputError | RunFailed:
    """Explain a status other than 200. `hint` says what the address should be."""
    answered = f"{address.url} answered HTTP {status}"
    if status in (401, 403):
        remedy = "It refused the credentials in" if address.authorization else "Set"
        return InputError(f"{answered}. {remedy} {_SET_CREDENTIALS}.")
    if 300 <= status < 400:
        return InputError(f"{answered}, a redirect, which is not followed. Give the final address.")
    return RunFailed(answered) if status == 429 or status >= 500 else InputError(f"{answered}. {hint}")
