import sys
from pathlib import Path

# Its helpers import each other by their bare names.
sys.path.insert(0, str(Path(__file__).parents[1] / "language"))
