import shutil
import subprocess
from pathlib import Path

EXAMPLES = Path(__file__).parents[1] / "examples" / "web"


def copy_examples(folder):
    """The example pages, with the libraries that they use."""
    for file in EXAMPLES.glob("*.*"):
        shutil.copy(file, folder)
    subprocess.run(["npm", "install", "--silent", "--ignore-scripts"], cwd=folder, check=True)
