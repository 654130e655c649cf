"""hpcreader list: make, split and write sample lists."""

import argparse

from hpcreader.cli.lists import make, split, write


def add_arguments(parser: argparse.ArgumentParser) -> None:
    commands = parser.add_subparsers(required=True, metavar="{make,split,write}")
    for name, module in {"make": make, "split": split, "write": write}.items():
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.add_argument("--force", action="store_true", help="replace output files that exist (never an input)")
        command.set_defaults(list_action=module.main)


def main(args: argparse.Namespace) -> None:
    args.list_action(args)
