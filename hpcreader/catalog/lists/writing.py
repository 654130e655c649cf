"""Samples back to text. Each list is read back before it takes its name, so it holds exactly what was meant."""

import csv
import gzip
import io
import os
import secrets
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from hpcreader.catalog.lists.faults import Faults
from hpcreader.catalog.lists.labels import read_labels
from hpcreader.catalog.lists.names import sample_names
from hpcreader.catalog.lists.packed import as_bytes, choose, differs, join, joined_runs, matches, terminated
from hpcreader.catalog.lists.reading import read_entries
from hpcreader.config.formats import data_suffixes
from hpcreader.config.model import Reader
from hpcreader.core.catalog import Catalog
from hpcreader.core.errors import ListError
from hpcreader.core.strings import Strings

# Text with no control character, and no space at either end. Bytes that are not UTF-8 are caught on reading back.
NAME = r"^[^\x00-\x20]([^\x00-\x08\x0a-\x1f]*[^\x00-\x20])?$"
WORD = r"^[^\x00-\x20]+$"


@dataclass(frozen=True)
class Output:
    """A list to write. `label_file` is where its labels go if they do not stand on its own lines."""

    path: str
    catalog: Catalog
    label_file: str | None = None
    masks: Strings | None = None  # of the entries; with them, the list is a CSV that holds its own labels


def write_lists(reader_name: str, outputs: Sequence[Output], inputs: Iterable[str], overwrite: bool) -> list[str]:
    """Write all of them, or none if any is refused. Returns the files' paths."""
    outputs = [_with_label_file(output) for output in outputs]
    if not all(output.path for output in outputs):
        raise ListError("an output's name is empty: choose a file such as train.txt")
    targets = [path for output in outputs for path in (output.label_file, output.path) if path]
    _check_targets(targets, list(inputs), overwrite)
    drafts = {path: os.path.join(os.path.dirname(path), f".{secrets.token_hex(8)}.tmp") for path in targets}
    try:
        for output in outputs:
            _check_names(output.catalog)
            if output.masks is not None:
                _save(drafts[output.path], output.path, [_table_text(output, output.masks)])
                _verify_table(reader_name, output, output.masks, drafts[output.path])
                continue
            _save(drafts[output.path], output.path, _list_text(output))
            if output.label_file:
                _save(drafts[output.label_file], output.label_file, [_label_text(output.catalog)])
            _verify(reader_name, output, drafts)
        for path, draft in drafts.items():
            os.replace(draft, path)
    except OSError as error:
        path = next((path for path, draft in drafts.items() if draft == error.filename), targets[-1])
        raise ListError(f"{path}: cannot be written: {error.strerror}") from error
    finally:
        for draft in drafts.values():
            with suppress(OSError):
                os.remove(draft)
    return targets


def _with_label_file(output: Output) -> Output:
    catalog, frames = output.catalog, output.catalog.listing.first_frames
    if catalog.labels is None and output.label_file:
        raise ListError(f"{catalog.listing.origin}: has no labels to put in {output.label_file}")
    if catalog.labels is None or output.label_file or frames is not None or output.masks is not None:
        return output
    return replace(output, label_file=os.path.splitext(output.path.removesuffix(".gz"))[0] + "_labels.txt")


def _check_targets(targets: list[str], inputs: list[str], overwrite: bool) -> None:
    faults, seen = Faults(), set()
    for path in targets:
        exists = os.path.exists(path)
        if os.path.realpath(path) in seen:
            faults.add(f"{path}: two of the outputs have this name")
        elif exists and any(os.path.exists(source) and os.path.samefile(path, source) for source in inputs):
            faults.add(f"{path}: is one of the inputs: choose another name")
        elif path.lower().endswith(data_suffixes()) or (exists and not os.path.isfile(path)):
            faults.add(f"{path}: is no name for a list: choose a file such as train.txt")
        elif os.path.lexists(path) and not overwrite:
            faults.add(f"{path}: exists already: choose another name, or give --force")
        seen.add(os.path.realpath(path))
    faults.raise_if_any()


def _check_names(catalog: Catalog) -> None:
    faults, entries, groups = Faults(), catalog.listing.entries, catalog.groups
    faults.add_each(~matches(entries, NAME), lambda i: _cannot_hold(entries[i]))
    if groups is not None:
        wrong = ~matches(groups, WORD) | matches(groups, r"^\.\.\.$")
        faults.add_each(wrong, lambda i: _cannot_hold(catalog.names(np.array([i]))[0]))
    faults.raise_if_any()


def _cannot_hold(name: str) -> str:
    return f"a list cannot hold the name {name!r}, which would read back as something else: rename it"


def _list_text(output: Output) -> Iterator[bytes | memoryview]:
    catalog, listing = output.catalog, output.catalog.listing
    body, header = listing.entries, ["SINGLE-SAMPLE", str(len(listing))]
    if catalog.groups is not None:
        starts = np.arange(len(listing) + 1) if catalog.starts is None else catalog.starts
        kind = "MULTI-SAMPLE_INCLUSION" if output.label_file else "CONDUIT_HDF5_INCLUSION"
        header = [kind, f"{len(catalog)} 0 {len(listing)}"]
        body = join(" ", body, np.diff(starts), np.zeros(len(listing), np.int64), joined_runs(catalog.groups, starts))
    elif listing.annotations is not None:
        body = join(" ", body, listing.annotations)
    elif listing.first_frames is not None and catalog.labels is not None:
        body = join(" ", _with_starts(body, listing.first_frames), catalog.labels)

    folder = os.path.dirname(os.path.abspath(output.path))
    absolute = matches(listing.entries, "^/") & (not listing.rooted)
    needs_header = listing.rooted or catalog.groups is not None or output.label_file
    if needs_header or not (absolute.all() or listing.prefix == folder):
        if absolute.any() and not absolute.all():
            raise ListError(f"{listing.origin}: mixes absolute and relative paths, which one path prefix cannot hold")
        header.append("/" if absolute.any() else listing.prefix)
        if output.label_file:
            header.append(os.path.relpath(output.label_file, folder))
        yield os.fsencode("\n".join([*header, ""]))
    yield terminated(body)


def _table_text(output: Output, masks: Strings) -> bytes:
    """A CSV has no path prefix, so its names must be absolute or relative to its own folder."""
    columns = {"image": output.catalog.listing.entries, "mask": masks}
    cells = [map(os.fsdecode, as_bytes(names)) for names in columns.values()]
    labels = {} if output.catalog.labels is None else {"label": output.catalog.labels.tolist()}
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([[*columns, *labels], *zip(*cells, *labels.values(), strict=True)])
    return os.fsencode(text.getvalue())


def _verify_table(reader_name: str, output: Output, masks: Strings, draft: str) -> None:
    fields = {"data": {"column": "image"}, "mask": {"column": "mask", "kind": "mask"}}
    try:
        listing = read_entries(Reader.model_validate({"name": reader_name, "sample_list": draft, "fields": fields}))
        assert listing.columns
        for found, meant in (listing.entries, output.catalog.listing.entries), (listing.columns.files["mask"], masks):
            for entry in np.flatnonzero(differs(found, meant))[:1]:
                raise ListError(_cannot_hold(meant[entry]))
    except ListError as error:
        raise ListError(f"{output.path} was not written:\n{str(error).replace(draft, output.path)}") from None


def _label_text(catalog: Catalog) -> memoryview:
    assert catalog.labels is not None
    entries, frames = catalog.listing.entries, catalog.listing.first_frames
    names = sample_names(catalog, entries) if frames is None else _with_starts(entries, frames)
    return terminated(join(" ", names, catalog.labels))


def _with_starts(paths: Strings, first_frames: np.ndarray) -> Strings:
    return choose(first_frames < 0, paths, join(" ", paths, first_frames))


def _save(draft: str, path: str, parts: Iterable[bytes | memoryview]) -> None:
    with open(draft, "xb") as file:
        for part in parts:
            file.write(gzip.compress(part, 6, mtime=0) if path.endswith(".gz") else part)
        file.flush()
        os.fsync(file.fileno())


def _verify(reader_name: str, output: Output, drafts: dict[str, str]) -> None:
    meant, draft = output.catalog, drafts[output.path]
    labels = drafts.get(output.label_file or "")
    reader = Reader.model_validate({"name": reader_name, "sample_list": draft, "label_filename": labels})
    try:
        # With its labels said to be elsewhere, a name that ends in a number shows up as the name that changed.
        listing = read_entries(reader.model_copy(update={"label_filename": labels or os.devnull}))
        if len(listing) != len(meant.listing):
            raise ListError(f"it would read back with {len(listing):,} entries, not {len(meant.listing):,}")
        faults = Faults()
        faults.add_each(
            differs(listing.entries, meant.listing.entries), lambda i: _cannot_hold(meant.listing.entries[i])
        )
        faults.raise_if_any()
        if os.path.realpath(listing.path(0)) != os.path.realpath(meant.listing.path(0)):
            raise ListError(_cannot_hold(meant.listing.prefix))
        if output.label_file and listing.label_file != os.path.abspath(output.label_file):
            raise ListError(_cannot_hold(output.label_file))
        found = read_labels(reader, replace(meant, listing=listing, fields={}))
        if meant.labels is not None and (found is None or (found != meant.labels).any()):
            raise ListError("its labels would read back as others")
    except ListError as error:
        message = str(error)
        for path, name in drafts.items():
            message = message.replace(name, path)
        raise ListError(f"{output.path} was not written:\n{message}") from None
