"""The sources of a setting. Reports name them, so this imports no table library."""

from typing import Literal

Origin = Literal["stream", "result", "log", "label", "flag", "path", "description", "name", "assumed"]
"""Where a setting came from, in order of precedence.

A `description` is an unmapped column, a config file or a serve command. A `name` is the words of a path or a title.
"""
