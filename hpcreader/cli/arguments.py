"""Arguments that several commands take."""

import argparse

from hpcreader.core.errors import ConfigError, users_own


def add_config(parser: argparse.ArgumentParser, *, or_record: bool = False) -> None:
    kinds = "a YAML config, an LBANN prototext or a Caffe net" + (", or a run record" if or_record else "")
    parser.add_argument("config", metavar="CONFIG", help=kinds)
    add_overrides(parser)


def add_overrides(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="override the config")


def add_dataset(parser: argparse.ArgumentParser) -> None:
    what = "the data set of an hpcreader.cache job, or a function that makes it"
    parser.add_argument("--dataset", metavar="MODULE:NAME", help=what)


def dataset(args: argparse.Namespace) -> object:
    found = args.dataset and users_own(args.dataset)
    if not callable(found) or hasattr(type(found), "__getitem__"):
        return found
    try:
        return found()
    except Exception as error:
        raise ConfigError(f"--dataset {args.dataset} raised {error!r}") from error


def add_role(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--role", default="train", help="default: train")


def add_ranks(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--ranks", type=positive, metavar="P", help="how many ranks the job had")
    parser.add_argument("--rank", type=int, metavar="R", help="only this rank's share")


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not at least 1")
    return int(text)
