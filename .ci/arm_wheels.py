"""Fail unless every required package has a wheel for aarch64, as Grace and Graviton nodes need. Nothing is fetched."""

import re
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from packaging.requirements import Requirement

NEWEST_GLIBC = 28  # 2.28 is that of RHEL 8, which many clusters still run
PLATFORMS = ["manylinux2014_aarch64", *(f"manylinux_2_{minor}_aarch64" for minor in range(17, NEWEST_GLIBC + 1))]


def fault(requirement: Requirement) -> str | None:
    """pip asks the index that it is configured for. Its summary counts source archives too, so read its log."""
    command = [sys.executable, "-m", "pip", "index", "versions", "-vv", requirement.name]
    answer = subprocess.run([*command, *(f"--platform={each}" for each in PLATFORMS)], capture_output=True, text=True)
    versions = re.findall(r"Found link \S+\.whl\b.*, version: (\S+)", answer.stdout)
    if any(requirement.specifier.filter(versions)):
        return None
    return f"{requirement} has no wheel for aarch64" + f"\n{answer.stderr}" * bool(answer.returncode)


project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
with ThreadPoolExecutor(4) as pool:
    faults = list(filter(None, pool.map(fault, map(Requirement, project["dependencies"]))))
sys.exit("\n".join(faults) or None)
