"""Time windows: which rows are anchors in each role, and which rows those need."""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np

from hpcreader.config.indices import as_index
from hpcreader.config.model import FieldSpec, Reader
from hpcreader.core.catalog import Catalog
from hpcreader.core.columns import running_total
from hpcreader.core.errors import ConfigError, DataError
from hpcreader.core.id_sets import IdRuns
from hpcreader.order.selection import deal, part_of, role_counts

SECONDS = {"s": 1, "min": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
JITTER = 0.01  # of a step, which times that are stored as floats may be off by


@dataclass(frozen=True)
class Windows:
    anchors: dict[str, IdRuns]  # by role
    rows: dict[str, IdRuns]  # that each role's windows need
    left_out: Counter[str]  # rows that are no anchor, by cause


def offsets_of(spec: FieldSpec | None) -> np.ndarray:
    index = as_index(0 if spec is None or spec.offsets is None else spec.offsets)
    return (
        np.arange(index.start or 0, index.stop, index.step or 1) if isinstance(index, slice) else np.atleast_1d(index)
    )


def select_windows(reader: Reader, catalog: Catalog) -> Windows:
    """Roles share no row: they take whole sequences, or parts of the only one, and windows are formed afterwards."""
    offsets = _all_offsets(reader, catalog)
    before, after, every = -min(offsets.item(0), 0), max(offsets.item(-1), 0), reader.window.every
    sequences, left_out = _sequences(reader, catalog), Counter[str]()
    gaps = _gaps(reader, catalog, sequences)
    in_range = _in_range(reader, catalog, sequences)
    left_out["outside the range"] = int(np.diff(sequences).sum() - np.diff(in_range).sum())
    anchors = {}
    for role, spans in _dealt(reader, catalog, in_range).items():
        inner = gaps[np.searchsorted(np.sort(spans, None), gaps, side="right") % 2 == 1]
        inner = np.setdiff1d(inner, spans[:, 0])
        firsts, stops = np.sort(np.r_[spans[:, 0], inner]), np.sort(np.r_[spans[:, 1], inner])
        origins = spans[spans[:, 0].searchsorted(firsts, side="right") - 1, 0]
        firsts = firsts + before + (origins - firsts) % every  # a gap does not move the anchors after it
        counts = np.maximum(-(-(stops - after - firsts) // every), 0)
        anchors[role] = IdRuns(firsts[counts > 0], counts[counts > 0], every)
        fitting = np.maximum(np.diff(spans)[:, 0] - before - after, 0)
        spaced = int((-(-fitting // every)).sum())
        left_out["too near the end of a sequence"] += int(np.diff(spans).sum() - fitting.sum())
        left_out["over a gap"] += spaced - len(anchors[role])
        if not len(anchors[role]):
            raise ConfigError(
                f'{reader.where}: offsets {offsets[0]} to {offsets[-1]} fit nowhere in role "{role}", whose longest '
                f"run without a gap has {(stops - np.sort(np.r_[spans[:, 0], inner])).max(initial=0):,} rows"
                + (
                    '. "window: {across_files: true}" joins the files'
                    if len(sequences) > 1 and not reader.window.axis
                    else ""
                )
            )
    if reader.absolute_sample_count:
        anchors = _first_anchors(reader, anchors)
    return Windows(anchors, {role: _rows(each, offsets) for role, each in anchors.items()}, +left_out)


def joined_rows(rows: list[IdRuns]) -> IdRuns:
    firsts, counts = np.concatenate([each.firsts for each in rows]), np.concatenate([each.counts for each in rows])
    order = firsts.argsort()
    return IdRuns(firsts[order], counts[order], rows[0].period, rows[0].pattern)


def anchors_needing(rows: np.ndarray, reader: Reader, catalog: Catalog) -> np.ndarray:
    """Whether they are selected or not."""
    return np.unique(rows[:, None] - _all_offsets(reader, catalog))


def _all_offsets(reader: Reader, catalog: Catalog) -> np.ndarray:
    offsets = [offsets_of(spec) for spec in (reader.fields or {}).values() if not spec.file]
    return np.unique(np.concatenate([*offsets, np.zeros(int(not offsets or catalog.labels is not None), int)]))


def _sequences(reader: Reader, catalog: Catalog) -> np.ndarray:
    """The first row of each, and the one after its last."""
    assert catalog.starts is not None
    edges = catalog.starts[[0, -1]] if reader.window.across_files else catalog.starts
    if catalog.sequences is not None:
        edges = running_total(np.repeat(catalog.sequences, np.diff(edges) // np.maximum(catalog.sequences, 1)))
    edges = np.unique(edges)
    return np.column_stack([edges[:-1], edges[1:]])


def _gaps(reader: Reader, catalog: Catalog, sequences: np.ndarray) -> np.ndarray:
    """The rows that come more than a step after the row before."""
    if catalog.times is None:
        return np.empty(0, np.int64)
    rows = np.setdiff1d(np.arange(1, len(catalog)), sequences[:, 0], assume_unique=True)
    spacing = catalog.times[rows] - catalog.times[rows - 1]
    spacing = spacing / np.timedelta64(1, "s") if catalog.times.dtype.kind == "M" else spacing
    step = _step(reader, catalog) if reader.window.step else spacing.min(initial=np.inf)
    for wrong, fault in (
        (~(spacing > 0), "does not come after"),
        (spacing < step * (1 - JITTER), "is less than a step after"),
    ):
        if wrong.any():
            row = rows[wrong.argmax()]
            earlier, name = catalog.names(np.array([row - 1, row]))
            raise DataError(
                f'{catalog.listing.where(int(catalog.locate(row)[0]))}: the "{reader.window.time}" of {name}, '
                f"{catalog.times[row]}, {fault} that of {earlier}, {catalog.times[row - 1]}"
            )
    return rows[spacing > step * (1 + JITTER)]


def _step(reader: Reader, catalog: Catalog) -> float:
    """In seconds, if the times are dates."""
    assert catalog.times is not None
    text, dates = (reader.window.step or "").lower(), catalog.times.dtype.kind == "M"
    written = re.fullmatch(r"(\d+\.?\d*(?:e[-+]?\d+)?|\.\d+) *(?:(s|min|h|d|w)[a-z]*)?", text)
    if not written or not float(written[1]) or bool(written[2]) != dates:
        form = "dates, so it should be such as 6h, 30min or 1d" if dates else "numbers, so it should be a number too"
        raise ConfigError(f'{reader.where}: the window\'s step is "{text}", but "{reader.window.time}" has {form}')
    return float(written[1]) * SECONDS.get(written[2], 1)


def _in_range(reader: Reader, catalog: Catalog, sequences: np.ndarray) -> np.ndarray:
    if reader.window.range is None or (times := catalog.times) is None:
        return sequences
    try:
        ends = np.array([end.replace(" ", "T") for end in reader.window.range]).astype(times.dtype)
    except ValueError:
        form = "dates such as 1979 or 1979-01-31T06:00" if times.dtype.kind == "M" else "numbers"
        raise ConfigError(f"{reader.where}: the window's range should be two {form}, as its times are") from None
    earlier = [running_total(times < end) for end in ends]
    spans = np.column_stack([sequences[:, 0] + np.diff(each[sequences])[:, 0] for each in earlier])
    if not (spans[:, 1] > spans[:, 0]).any():
        raise ConfigError(
            f"{reader.where}: no row is in the window's range: the times are {times.min()} to {times.max()}"
        )
    return spans[spans[:, 1] > spans[:, 0]]


def _dealt(reader: Reader, catalog: Catalog, sequences: np.ndarray) -> dict[str, np.ndarray]:
    by_file = reader.split_by == "file" and not reader.window.across_files
    units = (
        np.unique(catalog.locate(sequences[:, 0])[0], return_inverse=True)[1] if by_file else np.arange(len(sequences))
    )
    if units[-1]:
        parts = deal(reader, catalog, units.item(-1) + 1, "files" if by_file else "sequences")
        return {role: sequences[np.isin(units, part)] for role, part in parts.items()}
    if len(sequences) > 1:  # one file of trajectories
        return _dealt(reader.model_copy(update={"split_by": "sample"}), catalog, sequences)
    first, stop = sequences[0].tolist()
    counts = role_counts(
        reader, catalog, part_of(reader.fraction_of_data_to_use or 1, stop - first), stop - first, "rows"
    )
    edges = first + running_total(np.array(list(counts.values())))
    return {role: edges[None, k : k + 2] for k, role in enumerate(counts)}


def _first_anchors(reader: Reader, anchors: dict[str, IdRuns]) -> dict[str, IdRuns]:
    wanted, found = reader.absolute_sample_count or 0, sum(map(len, anchors.values()))
    if wanted > found:
        raise ConfigError(f"{reader.where}: absolute_sample_count is {wanted}, but there are only {found} windows")
    counts = {role: max(1, part_of(fraction, wanted)) for role, fraction in reader.splits.items()}
    return {role: each.head(counts.get(role, max(1, wanted - sum(counts.values())))) for role, each in anchors.items()}


def _rows(anchors: IdRuns, offsets: np.ndarray) -> IdRuns:
    every, firsts = anchors.period, anchors.firsts + offsets[0]
    lengths = (anchors.counts - 1) * every + offsets[-1] - offsets[0] + 1
    pattern = np.unique((offsets - offsets[0]) % every)
    if len(pattern) == every:
        return IdRuns(firsts, lengths)
    return IdRuns(
        firsts, lengths // every * len(pattern) + pattern.searchsorted(lengths % every), every, tuple(pattern.tolist())
    )
