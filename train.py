"""The same as `gazenet train`."""

import sys

from gazenet.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
