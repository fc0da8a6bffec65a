"""`inferaudit inspect`, for `ray job submit`. Named inspect.py, it would hide Python's own module of that name."""

import sys

from inferaudit.cli.app import main

if __name__ == "__main__":
    main(["inspect", *sys.argv[1:]])
