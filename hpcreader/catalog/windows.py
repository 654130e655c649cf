"""Time windows: which rows are anchors in each role, and which rows those need."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from hpcreader.catalog import times
from hpcreader.config.indices import as_index
from hpcreader.config.model import FieldSpec, Reader
from hpcreader.core.catalog import Catalog
from hpcreader.core.columns import running_total
from hpcreader.core.errors import ConfigError
from hpcreader.core.id_sets import IdRuns
from hpcreader.order.selection import deal, part_of, role_counts


@dataclass(frozen=True)
class Windows:
    anchors: dict[str, IdRuns]  # by role
    rows: dict[str, IdRuns]  # that each role's windows need
    left_out: Counter[str]  # anchors, by cause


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
    gaps = times.gaps(reader, catalog, sequences)
    in_range = times.in_range(reader, catalog, sequences)

    def spaced(spans: np.ndarray, reach: int = 0) -> int:
        return int((-(-np.maximum(np.diff(spans) - reach, 0) // every)).sum())

    left_out["outside the range"] = spaced(sequences) - spaced(in_range)
    anchors = {}
    for role, spans in _dealt(reader, catalog, in_range).items():
        inner = gaps[np.searchsorted(np.sort(spans, None), gaps, side="right") % 2 == 1]
        inner = np.setdiff1d(inner, spans[:, 0])
        firsts, stops = np.sort(np.r_[spans[:, 0], inner]), np.sort(np.r_[spans[:, 1], inner])
        longest = (stops - firsts)[timed := times.has_time(catalog, firsts)].max(initial=0)
        origins = spans[spans[:, 0].searchsorted(firsts, side="right") - 1, 0]
        firsts = firsts + before + (origins - firsts) % every  # a gap does not move the anchors after it
        counts = np.maximum(-(-(stops - after - firsts) // every), 0) * timed
        anchors[role] = IdRuns(firsts[counts > 0], counts[counts > 0], every)
        left_out["too near the end of a sequence"] += spaced(spans) - spaced(spans, before + after)
        left_out["over a gap"] += spaced(spans, before + after) - len(anchors[role])
        if not len(anchors[role]):
            raise ConfigError(
                f'{reader.where}: offsets {offsets[0]} to {offsets[-1]} fit nowhere in role "{role}", whose longest '
                f"run without a gap has {longest:,} rows"
                + (
                    '. "window: {across_files: true}" joins the files'
                    if len(sequences) > 1 and not reader.window.axis
                    else ""
                )
            )
    if reader.absolute_sample_count:
        anchors = _first_anchors(reader, anchors)
    return Windows(anchors, {role: _rows(each, offsets) for role, each in anchors.items()}, +left_out)


def stretches(reader: Reader, catalog: Catalog) -> dict[str, np.ndarray]:
    """The first row of each stretch that a role is dealt, and the one after its last."""
    return _dealt(reader, catalog, times.in_range(reader, catalog, _sequences(reader, catalog)))


def joined_rows(rows: list[IdRuns]) -> IdRuns:
    firsts, counts = np.concatenate([each.firsts for each in rows]), np.concatenate([each.counts for each in rows])
    order = firsts.argsort()
    return IdRuns(firsts[order], counts[order], rows[0].period, rows[0].pattern)


def anchors_needing(rows: np.ndarray, reader: Reader, catalog: Catalog) -> np.ndarray:
    """Whether they are selected or not."""
    return np.unique(rows[:, None] - _all_offsets(reader, catalog))


def reaches(reader: Reader, catalog: Catalog) -> Iterator[tuple[int, int]]:
    """The first and the last offset of each run of them."""
    offsets = _all_offsets(reader, catalog)
    return ((run.item(0), run.item(-1)) for run in np.split(offsets, np.flatnonzero(np.diff(offsets) > 1) + 1))


def trajectory_edges(catalog: Catalog) -> np.ndarray:
    """Under `axis: 1`, the first row of each trajectory, and then the number of rows."""
    assert catalog.starts is not None and catalog.sequences is not None
    return running_total(np.repeat(catalog.sequences, np.diff(catalog.starts) // np.maximum(catalog.sequences, 1)))


def _all_offsets(reader: Reader, catalog: Catalog) -> np.ndarray:
    specs = (reader.fields or {}).items()
    offsets = [offsets_of(spec) for name, spec in specs if not spec.file and name not in catalog.per_sequence]
    return np.unique(np.concatenate([*offsets, np.zeros(int(not offsets or catalog.labels is not None), int)]))


def _sequences(reader: Reader, catalog: Catalog) -> np.ndarray:
    """The first row of each, and the one after its last."""
    assert catalog.starts is not None
    edges = catalog.starts[[0, -1]] if reader.window.across_files else catalog.starts
    edges = np.unique(edges if catalog.sequences is None else trajectory_edges(catalog))
    return np.column_stack([edges[:-1], edges[1:]])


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
