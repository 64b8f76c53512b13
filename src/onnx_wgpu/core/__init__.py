"""Types, shapes, capabilities, plans and errors: plain data that every layer shares."""

import time

#: A file of the package that has changed since then may not be the code that runs.
IMPORTED_AT = time.time()
