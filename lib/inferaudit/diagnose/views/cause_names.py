"""The causes of a queue, in plain words."""

CAUSE_NAMES = {
    "mns": "limit on running requests",
    "mbbt": "token budget",
    "both": "both limits",
    "kv": "full KV cache",
    "deferred": "deferred requests",
    "other": "neither limit",
    "unknown": "cause not known",
}
