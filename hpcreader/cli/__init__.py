"""The `hpcreader` command. A command's module is imported only when it is run."""

import argparse
import atexit
import gc
import importlib
import io
import os
import sys
from collections.abc import Sequence

import hpcreader
from hpcreader.core.errors import ReaderError
from hpcreader.core.log import log

COMMANDS = {
    "run": ("run", "preload and read epochs; print rate, waits, memory and each epoch's order digest"),
    "order": ("order", "print which sample stands where in an epoch, as TSV"),
    "replay": ("replay", "write one step's batch as .npz or as a .png sheet"),
    "check": ("check", "list all faults of config, lists and labels, and the memory plan"),
    "stats": ("stats", "work out each channel's mean and deviation, for normalize"),
    "list": ("lists", "make, split or write a sample list"),
    "convert": ("convert", "print the YAML for an LBANN prototext or a Caffe net"),
    "doctor": ("doctor", "show the MPI library, ranks, nodes, cores, GPUs, memory and optional parts"),
}


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:
        argv = sys.argv[1:]
        atexit.register(gc.freeze)  # Python's last collections would take a sixth of a short command's time
        if isinstance(sys.stdout, io.TextIOWrapper):  # names come out as the bytes that they are, in any locale
            sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    parser = argparse.ArgumentParser(prog="hpcreader", description="A distributed sample-list data reader.")
    if "--version" in argv[:1]:  # finding it out is slow
        print(f"hpcreader {hpcreader.__version__}")
        return 0
    parser.add_argument("--version", action="store_true", help="print the version")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, (module_name, summary) in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if argv and argv[0] == name:
            module = importlib.import_module(f"{__name__}.{module_name}")
            module.add_arguments(command)
    args = parser.parse_args(argv)
    try:
        module.main(args)
        sys.stdout.flush()
    except ReaderError as error:
        _fail(error)
        return 1
    except KeyboardInterrupt as error:
        _end_other_ranks(error)
        return 130
    except BrokenPipeError:  # as from `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return 0


def _fail(error: ReaderError) -> None:
    if error.agreed_rank is None:
        _end_other_ranks(error)
    if not error.agreed_rank:
        log.error("%s", error)


def _end_other_ranks(error: BaseException) -> None:
    """If there are any, since they do not know of the error."""
    if "hpcreader.comm" in sys.modules:
        from hpcreader.comm.abort import end_job_for, world_rank

        if world_rank() is not None:
            end_job_for(error)
