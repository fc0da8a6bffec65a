"""Normalise the spelling of a record's values, and replace free text with digests."""

from __future__ import annotations

import polars as pl

from inferaudit.redaction import CREDENTIAL_PREFIXES, digest, error_code, holds_credential, without_credentials
from inferaudit.runtime.decode.rows import ANY
from inferaudit.trials.records.columns import BYTES, NUMBERS, SCHEMA

_IDS = ("trial_id", "attempt_id", "question_id", "document_id", "cluster_id")
_NAMES = (*_IDS, "experiment_id", "run_group_id", "task_family", "method_id", "protocol_hash", "timestamp_utc")
_MAY_HOLD_SECRET = f"[?#@]|(^|[^A-Za-z0-9])({CREDENTIAL_PREFIXES})"
_WHOLE_FLOAT = r"^\d+(\.0|(\.\d+)?e\+\d\d)$"
_CODES = ("split", "question_access", "topology", "codec")
# A path or a plain URL: no password and no query. With spaces it needs both a folder and a suffix.
_FILE_NAME = r"^([A-Za-z0-9]+://|[A-Za-z]:)?([\w.+=~-]*([/\\.][\w.+=~-]+)+|([\w.-]*[/\\])[\w./\\ -]+\.\w{1,8})$"


def normalised(frame: pl.DataFrame) -> pl.DataFrame:
    """Undo what pandas does to a column with gaps (NaN for null, 8.0 for 8), and redact how an attempt ended."""
    texts = [field.name for field in SCHEMA if field.type == ANY and field.name in frame]
    frame = frame.with_columns(
        *(frame[name].set(missing, None) for name in texts if (missing := frame[name] == "nan").any()),
        pl.col(*BYTES, *NUMBERS).fill_nan(None),
    )
    frame = frame.with_columns(_without_secrets(frame[name]) for name in _NAMES)
    return frame.with_columns(
        *(_whole_numbers(frame[name]) for name in _IDS),
        _replaced(frame["status"], {text: _status(text) for text in _distinct(frame["status"])}),
        _codes(frame["error_code"]),
    )


def _without_secrets(names: pl.Series) -> pl.Series:
    """A name or an id may be a signed URL. Its digest keeps it apart from the others."""
    doubtful = _distinct(names.filter(names.str.contains(_MAY_HOLD_SECRET)))
    return _replaced(names, {text: _shown_name(text) for text in doubtful if not text.startswith(("{", "["))})


def _shown_name(text: str) -> str:
    if holds_credential(plain := without_credentials(text)):
        return digest(text)
    return text if plain == text else f"{plain}?{digest(text)}"


def without_free_text(rows: pl.DataFrame) -> pl.DataFrame:
    """Redact the columns that reach only the exported rows."""
    artifacts = rows["prediction_artifact"]
    free = _distinct(artifacts.filter(~artifacts.str.contains(_FILE_NAME)))
    return rows.with_columns(
        *(_codes(rows[name]) for name in _CODES), _replaced(artifacts, {text: error_code(text) for text in free})
    )


def _status(text: str) -> str | None:
    if text.startswith(("{", "[")):  # not text: the record will be rejected
        return text
    return error_code(text).lower() or None


def _whole_numbers(ids: pl.Series) -> pl.Series:
    if not (is_float := ids.str.contains(_WHOLE_FLOAT).fill_null(False)).any():
        return ids
    whole = ids.cast(pl.Float64, strict=False).cast(pl.Int64, strict=False).cast(pl.String)
    return whole.zip_with(is_float & whole.is_not_null(), ids)


def _codes(texts: pl.Series) -> pl.Series:
    return _replaced(texts, {text: error_code(text) for text in _distinct(texts)})


def _distinct(texts: pl.Series) -> list[str]:
    return texts.drop_nulls().unique().to_list()


def _replaced(texts: pl.Series, replacements: dict[str, str | None]) -> pl.Series:
    changed = {old: new for old, new in replacements.items() if old != new}
    return texts.replace(changed) if changed else texts
