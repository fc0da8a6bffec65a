"""Requests to S3: the client's settings, retries, and errors that say what to do."""

from __future__ import annotations

import os
import re
import threading
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from inferaudit.errors import InputError
from inferaudit.runtime.storage import retries

T = TypeVar("T")
Client = Any
"""botocore builds its clients at run time, so they have no static type."""
_CONNECTING = threading.Lock()
_WRONG_REGION = "the bucket is in another region. Set AWS_REGION to it."
# By error code or HTTP status: the errors that a retry cannot mend.
_REMEDIES: dict[str | int, str] = {
    "NoSuchBucket": "no such bucket. Check its name and AWS_ENDPOINT_URL.",
    "NoSuchKey": "no such object. Check the bucket and the path.",
    "RequestTimeTooSkewed": "the server refuses this machine's time. Set the clock.",
    "InvalidObjectState": "the object is archived. Restore it first.",
    "ExpiredToken": "the session has expired. Renew AWS_SESSION_TOKEN, or sign in again.",
    "AuthorizationHeaderMalformed": _WRONG_REGION,
    301: _WRONG_REGION,
    307: _WRONG_REGION,
    **dict.fromkeys(
        (401, 403),
        "access refused. Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, and the bucket's policy.",
    ),
}
_REFUSED = "the request was refused ({}). Check the path, AWS_REGION, AWS_ENDPOINT_URL and AWS_SESSION_TOKEN."
# Of the 4xx errors, those that a retry may mend.
_TRANSIENT = {408, 409, 429, "RequestTimeout", "IncompleteBody", "BadDigest", "NoSuchUpload"}
# If the driver sets the key, unset these on workers, since they would override it or be mixed with it.
_CONFLICTING = {
    "AWS_ACCESS_KEY_ID": ["AWS_SESSION_TOKEN"],
    "AWS_PROFILE": ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"],
    "AWS_DEFAULT_REGION": ["AWS_REGION"],
    "AWS_ENDPOINT_URL": ["AWS_ENDPOINT_URL_S3"],
}


def _variable(*names: str) -> str | None:
    return next((value for name in names if (value := os.environ.get(name, "").strip())), None)


def worker_variables() -> dict[str, str | None]:
    """Return the variables that let a worker reach S3 as this process does. None means unset."""
    ours = {
        name: value
        for name, value in os.environ.items()
        if name.startswith(("AWS_", "INFERAUDIT_S3_")) and not name.startswith("AWS_CONTAINER_")  # each has its own
    }
    return {
        other: None for name, conflicting in _CONFLICTING.items() if _variable(name) for other in conflicting
    } | ours


def _endpoint() -> str | None:
    """Return the endpoint that the variables name, or None to let botocore look in the profile."""
    endpoint = _variable("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")
    if not endpoint or (_variable("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS") or "").lower() == "true":
        return None
    scheme, _, host = endpoint.rpartition("://")
    if scheme.lower() not in ("", "http", "https"):
        raise InputError("AWS_ENDPOINT_URL must start with http:// or https://.")
    return f"{scheme.lower() or 'https'}://{host}"


@cache
def _connect(*_settings: tuple[str, str]) -> Client:
    """The arguments are only the cache's key: a Ray worker's variables change from one run to the next."""
    import botocore.config
    import botocore.configprovider
    import botocore.session

    session = botocore.session.Session()
    key, secret = _variable("AWS_ACCESS_KEY_ID"), _variable("AWS_SECRET_ACCESS_KEY")
    if bool(key) != bool(secret):
        raise InputError("Set both AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or neither.")
    if key:
        session.set_credentials(key, secret, _variable("AWS_SESSION_TOKEN"))
    # botocore would take an empty variable for a profile's name, and does not read AWS_REGION.
    profile = botocore.configprovider.ConstantProvider(_variable("AWS_PROFILE", "AWS_DEFAULT_PROFILE"))
    session.get_component("config_store").set_config_provider("profile", profile)
    region = _variable("AWS_REGION", "AWS_DEFAULT_REGION") or session.get_scoped_config().get("region")
    session.set_config_variable("region", region or "us-east-1")
    # Parsing times, which we do not use, is half the cost of a listing.
    session.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=str)
    config = botocore.config.Config(
        connect_timeout=5,
        read_timeout=20,
        max_pool_connections=256,
        # Every read is a range. AWS sends no checksum with one, and some stores send the whole object's.
        response_checksum_validation="when_required",
        retries={"total_max_attempts": 1},  # ours can be interrupted, and cover a response's body
        signature_version="s3v4" if session.get_credentials() else botocore.UNSIGNED,  # the bucket may be public
    )
    return session.create_client("s3", endpoint_url=_endpoint(), config=config)


def client() -> Client:
    settings = [(name, os.environ[name]) for name in os.environ if name.startswith("AWS_") or name == "HOME"]
    with _CONNECTING:
        try:
            return _connect(*sorted(settings))
        except ValueError as error:
            raise InputError(f"The AWS settings are not usable: {error}") from None


def object_store_options() -> dict[str, str]:
    """Return our settings for a library with its own S3 client. They are complete, so it looks nowhere else."""
    s3 = client()
    options = {"aws_region": s3.meta.region_name, "allow_http": "true"}
    if not s3.meta.endpoint_url.endswith(".amazonaws.com"):
        options["aws_endpoint"] = s3.meta.endpoint_url
    if not (credentials := s3._get_credentials()):
        # Lance looks for keys unless it is given some, even when it signs nothing.
        return options | {"aws_skip_signature": "true", "aws_access_key_id": "-", "aws_secret_access_key": "-"}
    keys = credentials.get_frozen_credentials()
    options |= {"aws_access_key_id": keys.access_key, "aws_secret_access_key": keys.secret_key}
    return options | ({"aws_session_token": keys.token} if keys.token else {})


def _transient_reason(uri: str, error: Exception) -> str:
    """Say why a request failed if a retry may help. Otherwise raise InputError."""
    from botocore import exceptions

    if isinstance(error, exceptions.ClientError):
        # The server's own words may quote a key or a token, so only the kind of error is passed on.
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
        code = re.sub(r"\W", "", str(error.response.get("Error", {}).get("Code", "")))[:60]
        reason = f"HTTP {status}" + ("" if code in ("", str(status)) else f", {code}")
        if remedy := _REMEDIES.get(code) or _REMEDIES.get(status):
            raise InputError(f"{uri}: {remedy}") from None
        if (300 <= status < 500 or status == 501) and not {status, code} & _TRANSIENT:
            raise InputError(f"{uri}: {_REFUSED.format(reason)}") from None
        return reason
    if isinstance(error, exceptions.ParamValidationError | UnicodeError):
        raise InputError(f"{uri}: not a usable S3 path. Check the bucket's name, and that the path is UTF-8.") from None
    if isinstance(error, exceptions.SSLError) and "CERTIFICATE_VERIFY_FAILED" in str(error):
        raise InputError(f"{uri}: the server's certificate is not trusted. Set AWS_CA_BUNDLE.") from None
    network = (exceptions.ConnectionError, exceptions.HTTPClientError, exceptions.IncompleteReadError)
    if isinstance(error, (*network, exceptions.FlexibleChecksumError, exceptions.CredentialRetrievalError)):
        return type(error).__name__
    if isinstance(error, exceptions.BotoCoreError):
        raise InputError(f"{uri}: the AWS settings are not usable. {error}") from None
    return type(error).__name__


def retried(uri: str, request: Callable[[Client], T]) -> T:
    """Make a request until it succeeds. No OSError leaves here, so none can be taken for damage to a file."""
    from botocore.exceptions import BotoCoreError, ClientError
    from botocore.parsers import ResponseParserError
    from urllib3.exceptions import HTTPError

    def attempt() -> T:
        try:
            return request(client())
        except (BotoCoreError, ClientError, ResponseParserError, HTTPError, OSError, UnicodeError) as error:
            raise retries.Transient(_transient_reason(uri, error)) from None

    return retries.patiently(attempt, f"{uri}: S3", "Check the network and AWS_ENDPOINT_URL")
