"""Installed from a wheel or from git, the main job runs outside the checkout."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from launching import launch

ROOT = Path(__file__).parents[2]


def run(*command):
    subprocess.run(list(map(str, command)), check=True, capture_output=True, timeout=200)


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_installed_package_runs_the_example(origin, tmp_path):
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    pip, target, package = (sys.executable, "-m", "pip"), tmp_path / "site", f"git+file://{ROOT}"
    if origin == "wheel":
        run(*pip, "wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", tmp_path, package)
        [package] = tmp_path.glob("*.whl")
    run(*pip, "install", "--no-deps", "--no-build-isolation", "--target", target, package)
    shutil.copytree(ROOT / "sample_lists", tmp_path / "lists")

    options = {"env": {"PYTHONPATH": str(target)}, "cwd": tmp_path}
    where = launch([sys.executable, "-c", "import hpcreader; print(hpcreader.__file__)"], ranks=None, **options)
    assert where.out.startswith(str(target))
    outcome = launch([target / "bin/hpcreader", "run", "lists/example.yaml"], ranks=2, **options)
    assert outcome.status == 0, outcome.err
    assert "epoch 0: 48 samples" in outcome.out
