"""`python -m coverfold` is the `coverfold` command."""

import sys

from coverfold.cli import main

if __name__ == "__main__":
    sys.exit(main())
