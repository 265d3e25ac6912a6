"""`python -m folder`."""

import sys

from folder.cli import main

sys.exit(main())
