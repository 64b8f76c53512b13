"""Types, shapes, capabilities, plans and errors: plain data that every layer shares."""

import time

__version__ = "0.1.0"
#: A file of the package that has changed since then may not be the code that runs.
IMPORTED_AT = time.time()
