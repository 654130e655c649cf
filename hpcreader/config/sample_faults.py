"""Keys that say what a sample is, and cannot go together."""

from collections.abc import Iterator

from hpcreader.config.formats import FORMATS
from hpcreader.config.indices import as_index
from hpcreader.config.model import FieldSpec, Reader, Window

LONGEST_WINDOW = 2**24


def sample_faults(reader: Reader) -> Iterator[tuple[str, str]]:
    window, specs = reader.window, reader.fields or {}
    if reader.sample != "window" and window != Window():
        yield "window", '"window" needs "sample: window"'
    if window.axis and window.across_files:
        yield "window", 'under "axis: 1" a sequence is a trajectory, so it cannot run "across_files"'
    if not window.time and (window.step or window.range):
        yield "window", 'the window\'s "step" and "range" need "time", the name of the variable that has the times'
    if specs and all(spec.file for spec in specs.values()):
        yield "fields", 'every field is static, so nothing comes from the list: name one without "file"'
    for name, spec in specs.items():
        yield from (("fields", f'the field "{name}" {fault}') for fault in _field_faults(spec, reader))
    if shard := reader.shard:
        if shard.sizes and tuple(map(len, shard.sizes)) != shard.grid:
            yield (
                "shard",
                f'"sizes" should have a list for each axis of the grid {list(shard.grid)}, with a length for each tile',
            )
        if any(spec.collate for spec in specs.values()):
            yield "shard", 'a tile of a graph has no meaning, so "shard" cannot go with "collate"'


def _field_faults(spec: FieldSpec, reader: Reader) -> Iterator[str]:
    if spec.offsets is not None:
        index = as_index(spec.offsets)
        if reader.sample != "window" or spec.file:
            yield 'has "offsets", which need "sample: window" and a field that is not static'
        elif isinstance(index, slice) and (
            index.stop is None or not 0 < len(range(index.start or 0, index.stop, index.step or 1)) <= LONGEST_WINDOW
        ):
            yield f'has the offsets "{spec.offsets}", but a slice needs an end, and 1 to {LONGEST_WINDOW:,} offsets'
    if spec.file and (spec.column is not None or spec.counts):
        yield 'has "file", so it can have neither "column" nor "counts"'
    if spec.file and spec.file.lower().endswith(FORMATS["image"].suffixes):
        yield "is static, so its file must hold arrays, as an .npy or an HDF5 file does, and cannot be an image"
    if spec.kind == "class" and spec.column is None:
        yield 'has "kind: class", which needs a "column" of words: remove it if the field has numbers already'
    if spec.collate and not isinstance(spec.offsets, int | None):
        yield "is a window, whose first axis is time, so it cannot be concatenated"
    if spec.index_into:
        target = (reader.fields or {}).get(spec.index_into)
        if not (target and target.collate and spec.collate):
            yield f'has "index_into", so both it and a field "{spec.index_into}" need "collate: concat"'
