"""hpcreader stats: each channel's mean and deviation, in a file that `normalize` reads."""

import argparse
import json
from collections.abc import Iterator
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import numpy as np

from hpcreader.catalog.mixture import Mixture
from hpcreader.catalog.sample_map import held_names
from hpcreader.cli import arguments, files
from hpcreader.comm import Cluster, join, launch
from hpcreader.comm.abort import end_job_on_uncaught_exception
from hpcreader.config.model import Reader
from hpcreader.core.columns import Views
from hpcreader.core.errors import ConfigError, DataError
from hpcreader.core.fields import Field, Fields
from hpcreader.core.meter import Meter
from hpcreader.job.agreement import agreed_config
from hpcreader.job.rank import Rank
from hpcreader.job.roles import reader_of
from hpcreader.job.stores import index_reader, open_reader
from hpcreader.store.corpus_store import CorpusStore
from hpcreader.store.moments import Moments, has_amounts, moments_in, moments_of
from hpcreader.transforms.targets import Values, default_names

SUFFIXES = (".npz", ".h5", ".hdf5")
SHOWN = 8
Found = dict[str, tuple[Field, Moments]]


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
        found = [_of_list(each, args.role, rank.meter) for each in opened.held if args.role in each.pipelines]
    cluster.from_first(partial(_save, args.out, opened.mixture, found))


def _plain(reader: Reader) -> Reader:
    """Its transforms may name the very file that is to be written."""
    changes = {"transforms": (), "validation_transforms": None, "mix": tuple(map(_plain, reader.mix))}
    return reader.model_copy(update=changes)


def _check_out(path: Path) -> None:
    if path.suffix.lower() not in SUFFIXES:
        raise ConfigError(f"--out {path} should end in .npz or .h5, since it will hold several arrays")
    if path.exists():
        raise ConfigError(f"--out {path} exists: remove it, or choose another name")


def _of_list(held: CorpusStore, role: str, meter: Meter) -> Found:
    """By the names that a sample has for them. Collective."""
    tables = [name for name, field in held.fields.items() if field.is_table]
    found = {
        name: (store.record_fields[name], moments)
        for store in held.stores
        for name, moments in moments_of(store, role, tables, meter).items()
    }
    found |= {name: found[first] for name, first in held_names(held.corpus.reader).items() if first in found}
    found |= {
        name: (field, moments_in(Views.of(array[None]), field))
        for name, (array, field) in held.statics.items()
        if has_amounts(name, field)
    }
    return {name: found[name] for name, field in held.fields.items() if name in found and not field.index_into}


def _save(path: Path, mixture: Mixture, lists: list[Found]) -> None:
    fields: Fields = {name: field for name, (field, _) in lists[0].items() if all(name in each for each in lists)}
    if not fields:
        raise DataError(f"{mixture.origin}: none of the fields holds amounts, as masks, labels and indices do not")
    arrays = {}
    for name, field in fields.items():
        parts = [each[name][1] for each in lists]
        channels = {np.size(moments.count) for moments in parts if np.any(moments.count)}
        if len(channels) > 1 or len({Values.of(each[name][0]).peak for each in lists}) > 1:
            forms = " and ".join(dict.fromkeys(str(each[name][0]) for each in lists))
            raise ConfigError(
                f'{mixture.reader.where}: field "{name}" is {forms}, so each part needs its own statistics'
            )
        moments = sum(parts, Moments())
        moments = moments.pooled() if _is_one_channel(field, fields) else moments
        arrays[f"{name}/mean"], arrays[f"{name}/std"] = _for_normalize(moments, field)
        print(*_describe(path, name, moments, arrays), sep="\n")
    first = [*default_names(fields), *fields][0]
    files.write_arrays(path, {"mean": arrays[f"{first}/mean"], "std": arrays[f"{first}/std"]} | arrays)


def _is_one_channel(field: Field, fields: Fields) -> bool:
    """As an orography of (H, W) is beside a state of (C, H, W)."""
    return len(field.shape) > 1 and any(other.shape[1:] == field.shape for other in fields.values())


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
