"""`inferaudit replay`, for `ray job submit`."""

import sys

from inferaudit.cli.app import main

if __name__ == "__main__":
    main(["replay", *sys.argv[1:]])
