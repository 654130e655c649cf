"""Write out a list, or a config's role, as it is loaded: the same samples, names and labels in the same order."""

import argparse

from hpcreader.catalog.lists.writing import Output
from hpcreader.cli.lists.source import add_source, load, save


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_source(parser)
    parser.add_argument("--out", required=True, metavar="LIST")
    parser.add_argument("--labels", metavar="FILE", help="where labels go (default: LIST_labels.txt, beside the list)")


def main(args: argparse.Namespace) -> None:
    source = load(args)
    save(source, [Output(args.out, source.catalog, args.labels)], args.force)
