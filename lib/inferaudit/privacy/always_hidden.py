"""The keys and texts of a result's settings that become digests before the allow-list sees them.

Do not change these patterns. Stores hold the digests that they produced, so a run that was read with other patterns
would no longer group with its stored repeats. New rules belong in `allow_list`.
"""

import re

_PRIVATE_KEY = re.compile(
    r"(^|[._])((api)?keys?|token|secrets?|passw(or)?d|credentials?|cookies?|auth\w*|headers?|ur[il]s?|host(name)?|target"
    r"|cmd(line)?|command(_line)?|argv?|prompts?|texts?|messages?|content|template|errors?|traceback)($|\.)"
)
_PLAIN_KEY = re.compile(r"[a-z0-9_.]{1,80}")
_PLAIN_VALUE = re.compile(r"[\w.,+=/ -]{0,80}")
# An API key, a command line, a sentence, or an address without its scheme.
_PRIVATE_VALUE = re.compile(
    r"\b(sk-|hf_|nvapi-|bearer )|(^| )--?[a-z]|( \S+){4}|\b\d+(\.\d+){3}\b|\.(com|net|org|io|ai|internal|local)(/|$)",
    re.IGNORECASE,
)


def is_private_key(key: str) -> bool:
    """Whether an object or a text under this key becomes one digest."""
    return _PRIVATE_KEY.search(key) is not None


def is_plain_key(key: str) -> bool:
    return _PLAIN_KEY.fullmatch(key) is not None


def is_private_text(text: str) -> bool:
    return not _PLAIN_VALUE.fullmatch(text) or _PRIVATE_VALUE.search(text) is not None
