"""docs/debugging.md: its commands run, in order, and print what it shows."""

import doctest
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from launching import launch
from order.kinds import command

TOP = Path(__file__).parents[2]


def output_of(words):
    if words[0] == "mpiexec":
        ran = launch([sys.executable, "-m", *words[3:]], ranks=int(words[2]))
    elif words[0] == "hpcreader":
        ran = command(*words[1:])
    else:
        return subprocess.check_output(words, text=True)
    assert ran.status == 0, ran.err
    return ran.out


def test_the_guide(tmp_path, monkeypatch):
    shutil.copytree(TOP / "sample_lists", tmp_path / "sample_lists")
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```(console|pycon)\n(.*?)```", (TOP / "docs" / "debugging.md").read_text(), re.DOTALL)
    assert len(blocks) > 5
    for language, block in blocks:
        if language == "pycon":
            examples = doctest.DocTestParser().get_doctest(block, {}, "debugging.md", None, 0)
            assert not doctest.DocTestRunner().run(examples).failed
        for part in re.split(r"^\$ ", block.replace("\\\n", ""), flags=re.MULTILINE)[1:]:
            line, _, shown = part.partition("\n")
            printed = output_of(shlex.split(line))
            assert doctest.OutputChecker().check_output(shown, printed, doctest.ELLIPSIS), f"{line}\n{printed}"
