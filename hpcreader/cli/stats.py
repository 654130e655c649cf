"""hpcreader stats: each channel's mean and deviation, in a file that `normalize` reads."""

import argparse
import json
from collections.abc import Iterator
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import numpy as np

from hpcreader.catalog.sample_map import held_names
from hpcreader.cli import arguments, files
from hpcreader.comm import Cluster, join, launch
from hpcreader.comm.abort import end_job_on_uncaught_exception
from hpcreader.config.model import Reader
from hpcreader.core.errors import ConfigError, DataError
from hpcreader.core.fields import Field, Fields
from hpcreader.job.agreement import agreed_config
from hpcreader.job.rank import Rank
from hpcreader.job.roles import reader_of
from hpcreader.job.stores import OpenReader, index_reader, open_reader
from hpcreader.store.moments import Moments, moments_of
from hpcreader.transforms.targets import Values, default_names

SUFFIXES = (".npz", ".h5", ".hdf5")
SHOWN = 8


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_config(parser)
    arguments.add_role(parser)
    parser.add_argument("--out", type=Path, required=True, metavar="F", help="a new .npz or .h5 file")


def main(args: argparse.Namespace) -> None:
    cluster = join() if launch.launched() else Cluster()
    if cluster.size > 1:
        end_job_on_uncaught_exception()
    config = agreed_config(cluster, args.config, args.set, 0)
    cluster.from_first(partial(_check_out, args.out))
    reader = _plain(cluster.agree(partial(reader_of, config, args.role)))
    with ExitStack() as stack:
        rank = Rank.start(cluster, config, stack)
        opened = stack.enter_context(closing(open_reader(index_reader(reader, rank), config.seed, rank)))
        found = [moments_of(each.main, args.role, rank.meter) for each in opened.held if args.role in each.pipelines]
    cluster.from_first(partial(_save, args.out, opened, found))


def _plain(reader: Reader) -> Reader:
    """Its transforms may name the very file that is to be written."""
    changes = {"transforms": (), "validation_transforms": None, "mix": tuple(map(_plain, reader.mix))}
    return reader.model_copy(update=changes)


def _check_out(path: Path) -> None:
    if path.suffix.lower() not in SUFFIXES:
        raise ConfigError(f"--out {path} should end in .npz or .h5, since it will hold several arrays")
    if path.exists():
        raise ConfigError(f"--out {path} exists: remove it, or choose another name")


def _save(path: Path, opened: OpenReader, found: list[dict[str, Moments]]) -> None:
    fields, arrays = opened.held[0].main.record_fields, {}
    names = held_names(opened.mixture.corpora[0].reader) | {name: name for name in found[0]}
    names = {name: held for name, held in names.items() if all(held in each for each in found)}
    if not names:
        raise DataError(f"{opened.mixture.origin}: none of its fields holds amounts: they are {', '.join(fields)}")
    for name, held in names.items():
        moments = sum((each[held] for each in found), Moments())
        arrays[f"{name}/mean"], arrays[f"{name}/std"] = _for_normalize(moments, fields[held])
        print(*_describe(path, name, moments, arrays), sep="\n")
    first = _main_field(names, fields)
    files.write_arrays(path, {"mean": arrays[f"{first}/mean"], "std": arrays[f"{first}/std"]} | arrays)


def _main_field(names: dict[str, str], fields: Fields) -> str:
    return next(name for name in [*default_names(fields), *names] if name in names)


def _for_normalize(moments: Moments, field: Field) -> Iterator[np.ndarray]:
    """It takes pixels to 0..1 first, and gives a field's `select` to as many numbers as there are stored channels."""
    stored, chosen = field.chosen_channels or (0, ())
    for numbers in moments.mean, moments.deviation:
        numbers = np.atleast_1d(numbers / (Values.of(field).peak or 1))
        if len(numbers) == stored:
            numbers[list(chosen)] = numbers.copy()
        yield numbers


def _describe(path: Path, name: str, moments: Moments, arrays: dict[str, np.ndarray]) -> Iterator[str]:
    yield f"{name}: {int(np.sum(moments.count)):,} finite values"
    for key in "mean", "std":
        numbers = arrays[f"{name}/{key}"]
        yield f"  {key}: {', '.join(f'{each:.6g}' for each in numbers[:SHOWN])}{', ...' * (len(numbers) > SHOWN)}"
    if len(constant := np.flatnonzero(arrays[f"{name}/std"] == 0)):
        yield f"  channels {constant.tolist()} never vary, so normalize will refuse them: leave them out with `select`"
    step = {"means": f"{path}:{name}/mean", "stddevs": f"{path}:{name}/std", "fields": [name]}
    yield f"  - normalize: {json.dumps(step, ensure_ascii=False)}"
