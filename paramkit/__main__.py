"""`python -m paramkit`."""

import sys

from paramkit.cli import main

sys.exit(main())
