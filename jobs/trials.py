"""`inferaudit trials`, for `ray job submit`."""

import sys

from inferaudit.cli.app import main

if __name__ == "__main__":
    main(["trials", *sys.argv[1:]])
