"""Search for a network that reads handwritten digits, and write a report. `make demo` runs this."""

import subprocess
import sys
import tempfile
from pathlib import Path

from sklearn.datasets import load_digits

print("Searching 30 networks for scikit-learn's 1,797 handwritten digits ...", flush=True)
with tempfile.TemporaryDirectory() as folder:
    table = Path(folder, "digits.csv")
    load_digits(as_frame=True).frame.rename(columns={"target": "digit"}).to_csv(table, index=False)
    command = ["nasrun", "search", str(table), "--target", "digit", "--trials", "30"]
    sys.exit(subprocess.call([sys.executable, "-m", *command]))
