"""`python -m graphviz_opt` is the command `graphviz-opt`."""

import sys

from .cli import main

if __name__ == "__main__":
    sys.exit(main())
