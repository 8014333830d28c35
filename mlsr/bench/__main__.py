"""``python -m mlsr.bench``."""

import sys

from mlsr.bench import main

if __name__ == "__main__":
    sys.exit(main())
