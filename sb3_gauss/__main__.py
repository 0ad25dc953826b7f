"""``python -m sb3_gauss`` is the ``sb3-gauss`` command."""

import sys

from sb3_gauss.cli import main

if __name__ == "__main__":
    sys.exit(main())
