"""`inferaudit predict`, for `ray job submit`."""

import sys

from inferaudit.cli.app import main

if __name__ == "__main__":
    main(["predict", *sys.argv[1:]])
