"""python -m benchmarks [NAME ...] [--quick]: print a table, and fail if a target is missed."""

import argparse
import importlib
import sys
import tempfile
from pathlib import Path

from benchmarks.report import HEADER, save

SUITES = [
    "arrays",
    "sources",
    "hosts",
    "transports",
    "preload",
    "lists",
    "images",
    "transforms",
    "first_epoch",
    "samples",
    "epochs",
    "own_code",
    "clips",
    "beyond_memory",
    "accelerator",
    "scale",
    "gpu",
    "startup",
]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("suites", nargs="*", default=SUITES, metavar="NAME", help=", ".join(SUITES))
parser.add_argument("--quick", action="store_true", help="small inputs, to see that it runs")
parser.add_argument("--folder", help="where to make the data (default: the temporary folder)")
parser.add_argument("--save", action="store_true", help="replace these suites' rows in benchmarks/results.md")
args = parser.parse_args()

print(HEADER)
all_met = True
for suite in args.suites:
    rows = []
    with tempfile.TemporaryDirectory(dir=args.folder) as folder:
        for row in importlib.import_module(f"benchmarks.{suite}").measure(Path(folder), args.quick):
            print(row, flush=True)
            rows.append(row)
    all_met &= all(row.met for row in rows)
    if args.save and rows:
        save(suite, rows)
sys.exit(0 if all_met or args.quick else 1)
