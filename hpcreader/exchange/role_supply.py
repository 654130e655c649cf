"""All the supplies of one role, and which of them make which rows of a fetch."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TypeVar

import numpy as np

from hpcreader.catalog.mixture import Mixture
from hpcreader.catalog.sample_map import Strand
from hpcreader.core.errors import ConfigError, UnsuitableSample
from hpcreader.core.fields import BOX_KINDS, Fields, either_shape, row_sizes
from hpcreader.core.meter import Meter
from hpcreader.exchange import reply
from hpcreader.exchange.base import rows_by_node
from hpcreader.exchange.supply import EncodedSupply, RunSupply, StaticSupply, Supply
from hpcreader.kernels.buffer import BatchBuffer
from hpcreader.kernels.tables import AXES
from hpcreader.order import Order
from hpcreader.store.corpus_store import CorpusStore
from hpcreader.store.reading import RecordReader
from hpcreader.store.store import Store
from hpcreader.store.table import Table
from hpcreader.transforms import BoundPipeline, Pipeline
from hpcreader.transforms.call import CallResult
from hpcreader.transforms.geometry.base import Spatial

T = TypeVar("T")
SupplyRoute = tuple[Supply, np.ndarray, np.ndarray | None]  # a supply, and its `Route`
SMALL_ROW = 2**10  # bytes, below which an item for each row of a window would cost more than its values


class RoleSupply:
    """It makes this rank's `tile` of each sample, and answers for any of `tiles`. `raw` leaves the transforms out."""

    def __init__(
        self,
        mixture: Mixture,
        held: Sequence[CorpusStore],
        order: Order,
        meter: Meter,
        tile: int | None = None,
        tiles: Sequence[int | None] = (),
        raw: bool = False,
    ) -> None:
        self.mixture, self.held = mixture, held  # which has the stores of each of the mix's parts
        self.order, self.meter, self.role, self._tile = order, meter, order.role, tile
        self.workers = held[0].main.workers
        self._present = {k: each for k, each in enumerate(held) if self.role in each.pipelines}
        self.supplies: list[Supply] = []  # in one order on every rank
        known = all(each.main.catalog.exact or each.main.layout for each in held)  # else some groups may yet differ
        for each in tiles or [tile]:
            bound = self._bound(each, raw)
            by_part = {k: list(self._supplies_of(k, pipeline)) for k, pipeline in bound.items()}
            self.supplies += [supply for supplies in by_part.values() for supply in supplies]
            if each == tile:
                self.pipeline, self._by_part = _common(mixture, bound, known), by_part
        #: By part, for those of whose images a GPU is to decode some. They are the same for every tile.
        self.encoded = {
            part: EncodedSupply(first.strand, first.store, first.pipeline, order, meter, first.first_id)
            for part, (first, *statics) in self._by_part.items()
            if first.store.decoder and first.store.decoder.gpu_share and not statics
        }
        self.supplies += self.encoded.values()

    def bind(self, results: Sequence[CallResult]) -> BoundPipeline:
        """With what its calls have been seen to return."""
        return self._present[min(self._present)].bind(self.role, results, self._tile)

    def routes(self, keys: np.ndarray, rows: np.ndarray | None = None) -> Iterator[SupplyRoute]:
        """The supplies of its own tile, with the items that each is to make of these samples, and their rows."""
        mixed = len(self.held) > 1
        indices = rows_by_node(self.mixture.parts_of(self.order.ids_in(keys))) if mixed else {}
        for part, supplies in self._by_part.items():
            some = indices.get(part, keys[:0])
            route = (keys[some], some if rows is None else rows[some]) if mixed else (keys, rows)
            for supply in supplies:
                yield supply, *supply.route(*route)

    def homes(self, keys: np.ndarray) -> np.ndarray:
        """For each of these ascending keys, a node that has some of its records."""
        homes = np.zeros(len(keys), np.int64)
        for supply, items, _ in self.routes(keys):
            if not isinstance(supply, StaticSupply):
                homes[keys.searchsorted(supply.keys(items))] = supply.owners(items)
        return homes

    def fill(self, buffer: BatchBuffer, epoch: int, keys: np.ndarray, node: int | None = None) -> None:
        """With no exchange: from the files, but for the supplies of which that `node` has all that is needed."""
        for supply, items, rows in self.routes(keys):
            if len(items):
                use_store = node is not None and (supply.is_local or bool((supply.owners(items) == node).all()))
                supply.fill(buffer, supply.parts(epoch, items, rows, use_store))

    def size_of(self, fields: Fields) -> int:
        """The bytes of a sample with these fields, roughly."""
        known = all(field.fixed or field.kind in BOX_KINDS for field in fields.values())
        return max(
            1, sum(row_sizes(fields).values()), *(() if known else (each.main.sample_size for each in self.held))
        )

    def attempt(self, key: np.ndarray, work: Callable[[], T]) -> T:
        """Work on the one sample with this key, timed and watched, and name it in any fault."""
        files, ids = self._files_of(key)
        return files.attempt(self.meter, "transform", ids, work)

    @contextmanager
    def explaining(self, keys: np.ndarray) -> Iterator[None]:
        """Name the one among these samples that proves unsuitable."""
        try:
            yield
        except UnsuitableSample as error:
            files, ids = self._files_of(keys[error.index :][:1])
            raise files.explain(UnsuitableSample(str(error), 0), ids) from None

    def _bound(self, tile: int | None, raw: bool) -> dict[int, BoundPipeline]:
        if raw:
            return {k: Pipeline(()).bind(each.fields) for k, each in self._present.items()}
        bound = {k: each.bind(self.role, (), tile) for k, each in self._present.items()}
        if all(_same_coefficients(each, bound[min(bound)]) for each in bound.values()):
            return bound
        return {k: each.bind(self.role, (), tile, fuse=False) for k, each in self._present.items()}

    def _files_of(self, key: np.ndarray) -> tuple[RecordReader, np.ndarray]:
        ids = self.order.ids_in(key)
        part = self.mixture.parts_of(ids).item() if len(self.held) > 1 else 0
        return self.held[part].main.files, ids - self.mixture.firsts[part]

    def _supplies_of(self, part: int, pipeline: BoundPipeline) -> Iterator[Supply]:
        held, common = self.held[part], (pipeline, self.order, self.meter, self.mixture.firsts.item(part))
        _check_apart(pipeline, [*(strand.names for strand, _ in held.strands()), held.statics])
        for strand, store in held.strands():
            runs = None
            if _suits_runs(strand, store, pipeline):
                yield (runs := RunSupply(strand, store, *common))
            yield Supply(strand, store, *common, held.foregrounds, runs)
        if held.statics:
            arrays = {name: array for name, (array, _) in held.statics.items()}
            yield StaticSupply(
                Strand({name: name for name in arrays}), held.main, *common, held.foregrounds, arrays=arrays
            )


def _suits_runs(strand: Strand, store: Store, pipeline: BoundPipeline) -> bool:
    """Whether its windows are small rows that follow each other in a table, and that are at most scaled."""
    touched = {name for step in pipeline.steps for name in step.on.names}
    touched |= {name for name in pipeline.coefficients if len(pipeline.fields[name].shape) > AXES}
    size = sum(row_sizes({name: pipeline.sent[name].row for name in strand.names}).values())
    return (
        isinstance(store.layout, Table)
        and 1 < len(strand.offsets) <= store.placement.extent
        and bool((np.diff(strand.offsets) == 1).all())
        and touched.isdisjoint(strand.names)
        and store.fields.keys() >= set(strand.names.values())
        and size < SMALL_ROW
        and size * len(strand.offsets) < reply.BULKY
    )


def _check_apart(pipeline: BoundPipeline, strands: list[Collection[str]]) -> None:
    """Strands are planned apart, so the sizes of fields that move together must be known to agree beforehand."""
    for step in pipeline.steps[: pipeline.owner_steps]:
        apart = sum(any(name in strand for name in step.on.names) for strand in strands) > 1
        if apart and isinstance(step.transform, Spatial) and not all(step.before[name].fixed for name in step.on.names):
            raise ConfigError(
                f"{step.where}: it moves {' and '.join(step.on.names)} alike, so their sizes may not vary"
            )


def _same_coefficients(one: BoundPipeline, other: BoundPipeline) -> bool:
    if one.coefficients.keys() != other.coefficients.keys():
        return False
    return all(all(map(np.array_equal, pair, other.coefficients[name])) for name, pair in one.coefficients.items())


def _common(mixture: Mixture, bound: dict[int, BoundPipeline], shapes_known: bool) -> BoundPipeline:
    """The parts' pipeline as the receiving rank sees it. A length that varies in one part varies in the mix."""
    (k, first), *others = bound.items()
    sent = dict(first.sent)
    for other_k, other in others:
        lists = [mixture.corpora[each].catalog.listing.origin for each in (k, other_k)]
        where = f"{mixture.reader.where}: the parts of a mix must agree, but"
        if odd := sent.keys() ^ other.sent.keys():
            raise ConfigError(f'{where} only {lists[min(odd) in other.sent]} has the field "{min(odd)}"')
        for name, field in other.sent.items():
            known = sent[name]
            clash = any(a != b and None not in (a, b) for a, b in zip(known.shape, field.shape, strict=False))
            if (
                (clash and shapes_known)
                or len(known.shape) != len(field.shape)
                or replace(known, shape=field.shape, kind=field.kind) != field
            ):
                raise ConfigError(
                    f'{where} field "{name}" is {first.sent[name]} in {lists[0]} and {field} in {lists[1]}'
                )
            sent[name] = replace(known, shape=either_shape(known.shape, field.shape))
        tails = [[(s.transform, s.slot, s.chance) for s in each.steps[each.owner_steps :]] for each in (first, other)]
        if tails[0] != tails[1] or (tails[0] and (sent != first.sent or first.draw_counts != other.draw_counts)):
            raise ConfigError(
                f"{where} {lists[0]} and {lists[1]} differ in their `call`, or in the steps and shapes around it"
            )
    return replace(first, sent=sent, fields=sent) if others and first.owner_steps == len(first.steps) else first
