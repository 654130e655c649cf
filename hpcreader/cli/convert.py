"""hpcreader convert: the YAML config for an LBANN prototext or a Caffe net."""

import argparse
import sys

from hpcreader.cli import arguments
from hpcreader.config import load_config
from hpcreader.config.writing import to_yaml


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="an LBANN prototext or a Caffe net")
    arguments.add_overrides(parser)


def main(args: argparse.Namespace) -> None:
    sys.stdout.write(to_yaml(load_config(args.file, args.set)))
