"""Print the YAML config for an LBANN prototext or a Caffe net."""

import argparse
import sys


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="an LBANN prototext or a Caffe net")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="override a key of the config")


def main(args: argparse.Namespace) -> None:
    from hpcreader.config import load_config
    from hpcreader.config.writing import to_yaml

    sys.stdout.write(to_yaml(load_config(args.file, args.set)))
