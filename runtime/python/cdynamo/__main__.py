"""`python -m cdynamo`."""

import sys

from cdynamo._command import main

sys.exit(main())
