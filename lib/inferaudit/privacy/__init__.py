"""Which text from a user's files, commands and logs may be shown."""
