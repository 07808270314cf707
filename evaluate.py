"""The same as `gazenet evaluate`."""

import sys

from gazenet.cli import main

if __name__ == "__main__":
    main(["evaluate", *sys.argv[1:]])
