"""The tutorial, the recipes and the page on memory: their commands and programs run, and print what the pages show.

A block of code is saved as a file if the sentence before it ends with that file's name.
"""

import doctest
import io
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import pytest
import torch
from launching import on_ranks
from order.kinds import command

ROOT = Path(__file__).parents[2]
GUIDES = ["tutorial.md", "recipes.md", "memory.md"]
BLOCK = re.compile(r"(?:`([\w.]+)`:\n\n)?^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)
ON_TWO_RANKS = "mpiexec -n 2 python "


class Action(NamedTuple):
    kind: str  # "file", "pycon", "command" or "launch"
    subject: str  # a file's name, or a command line
    text: str  # the file's content, or the output that the page shows


def actions_of(page):
    for name, language, text in BLOCK.findall((ROOT / "docs" / page).read_text()):
        if language == "console":
            for part in re.split(r"^\$ ", text.replace("\\\n", ""), flags=re.MULTILINE)[1:]:
                line, _, shown = part.partition("\n")
                yield Action("launch" if line.startswith(ON_TWO_RANKS) else "command", line, shown)
        else:
            assert name or language == "pycon", f"{page} has a block that nothing runs:\n{text}"
            yield Action("pycon" if language == "pycon" else "file", name, text)


def output_of_script(arguments):
    with patch.object(sys, "argv", arguments), redirect_stdout(io.StringIO()) as out:
        runpy.run_path(arguments[0], run_name="__main__")
    return out.getvalue()


def output_of_scripts(launches):
    return [output_of_script(shlex.split(line.removeprefix(ON_TWO_RANKS))) for line in launches]


def output_of(line, shown):
    """Standard output, or standard error where the page shows the log."""
    program, *arguments = shlex.split(os.path.expandvars(line))
    if program == "python":
        return output_of_script(arguments)
    if program != "hpcreader":
        return subprocess.check_output([program, *arguments], text=True)
    ran = command(*arguments)
    assert bool(ran.status) == bool(re.match(r"hpcreader: \S+ faults?:", shown)), f"{line}\n{ran.err}"
    progress = r"^hpcreader: [^:]+: \d+%, .*\n"  # which only a slow machine logs
    return re.sub(progress, "", ran.err, flags=re.MULTILINE) if shown.startswith("hpcreader: ") else ran.out


def compare(action, printed):
    assert doctest.OutputChecker().check_output(action.text, printed, doctest.ELLIPSIS), f"{action.subject}\n{printed}"


def follow(actions):
    for action in actions:
        if action.kind == "file":
            Path(action.subject).write_text(action.text)
        elif action.kind == "pycon":
            assert (
                not doctest.DocTestRunner().run(doctest.DocTestParser().get_doctest(action.text, {}, "", "", 0)).failed
            )
        elif action.kind == "command":
            compare(action, output_of(action.subject, action.text))


@pytest.fixture
def one_torch_thread():
    """On a busy machine, torch's threads take far longer to meet than so small a model takes to train."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.mark.usefixtures("one_torch_thread")
def test_the_guides(tmp_path, monkeypatch):
    """Ranks are slow to start, so every page is followed up to its last launch, and all launches share one job."""
    for role in "train", "val":
        shutil.copytree(ROOT / "sample_lists/example/images", tmp_path / "imagenet" / role)
    monkeypatch.setenv("IMAGENET", str(tmp_path / "imagenet"))
    monkeypatch.setenv("CHECKOUT", str(ROOT))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    before, after = [], []
    for actions in (list(actions_of(page)) for page in GUIDES):
        assert len(actions) > 3
        last = max((place for place, action in enumerate(actions) if action.kind == "launch"), default=-1)
        before += actions[: last + 1]
        after += actions[last + 1 :]

    follow(before)
    launches = [action for action in before if action.kind == "launch"]
    first, second = on_ranks(output_of_scripts, [action.subject for action in launches], ranks=2).results
    for action, *outputs in zip(launches, first, second, strict=True):
        compare(action, "".join(outputs))
    follow(after)


def test_every_config_has_a_recipe():
    linked = re.findall(r"\]\(\.\./sample_lists/(\w+\.yaml)\)", (ROOT / "docs/recipes.md").read_text())
    assert set(linked) == {config.name for config in ROOT.glob("sample_lists/*.yaml")}
