"""The ways in which a run ends without a report. Damaged data is not one of them: it becomes findings."""


class InputError(Exception):
    """The request or its input is unusable (exit 2)."""


class RunFailed(Exception):
    """The run could not finish, so there is no verdict (exit 4)."""


class DamagedFile(InputError):
    """A file's content cannot be read. Jobs that audit the file turn this into a finding."""

    def __init__(self, path: str, reason: str, line: int | None = None) -> None:
        super().__init__(path, reason, line)
        self.path, self.reason, self.line = path, reason, line

    def __str__(self) -> str:
        return f"{self.path}{f':{self.line}' if self.line else ''}: {self.reason}"
