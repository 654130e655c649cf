"""What `hpcreader check` says of a role."""

from collections.abc import Iterator

import numpy as np

from hpcreader.catalog.shares import Shares
from hpcreader.core.buffers import spans
from hpcreader.core.id_sets import places_in
from hpcreader.core.log import counted
from hpcreader.exchange.role_supply import RoleSupply
from hpcreader.order import AnySteps
from hpcreader.order.packs import PackedSteps
from hpcreader.order.samplers import Chains

CLASSES_LISTED, SHARES_LISTED = 20, 100


def describe_role(
    supply: RoleSupply, shares: Shares | None, steps: AnySteps, ranks: int, excluded: np.ndarray
) -> Iterator[str]:
    mixture, order, pipeline = supply.mixture, supply.order, supply.pipeline
    entries = sum(len(corpus.catalog.listing) for corpus in mixture.corpora)
    origins = " and ".join(corpus.catalog.listing.origin for corpus in mixture.corpora)
    yield (
        f"{order.role}: {order.count:,} samples from {entries:,} entries of {origins}, "
        f"{counted(len(steps), 'step')} of {'about ' * isinstance(steps, PackedSteps)}{steps.batch_size} "
        f"on {counted(ranks, 'rank')}"
    )
    for name, field in pipeline.delivered.items():
        yield f"  {name}: {field}" + ("" if pipeline.complete else ", before call")
    if all(corpus.catalog.labels is not None for corpus in mixture.corpora):
        yield _classes(mixture.labels(order.ids_of(np.arange(order.count))))  # type: ignore[arg-type]
    if count := int(places_in(order.selected, excluded)[1].sum()):
        yield f"  {counted(count, 'sample')} excluded"
    for corpus in mixture.corpora if order.role == mixture.reader.role else ():
        for cause, rows in corpus.selection.windows.left_out.items() if corpus.selection.windows else ():
            yield f"  {counted(rows, 'anchor')} left out: {cause}"
    if shares and order.sampler:
        yield from _shares(shares, order.count)
    if isinstance(steps, PackedSteps):
        packing, positions = steps.packing, np.arange(steps.end)
        rows = sum(int(packing.costs[order.ids_at(0, positions[span])].sum()) for span in spans(steps.end, 2**20))
        packs = len(packing.starts(0)) - 1
        yield f"  epoch 0 has {counted(packs, 'pack')}, which are {rows / max(1, packs) / packing.budget:.0%} full"


def _classes(labels: np.ndarray) -> str:
    classes, counts = np.unique(labels, return_counts=True)
    each = ", ".join(f"{label}: {count:,}" for label, count in zip(classes[:CLASSES_LISTED], counts, strict=False))
    each += ", ..." * (len(classes) > CLASSES_LISTED)
    sizes = " to ".join(f"{count:,}" for count in sorted({counts.min(), counts.max()}))
    return f"  {len(classes):,} classes of {sizes} samples ({each})"


def _shares(shares: Shares, selected: int) -> Iterator[str]:
    yield f"  an epoch has {shares.total:,} samples, which is {shares.total / selected:.3g} passes over them"
    if isinstance(shares.sampler, Chains) and any(shares.names):
        groups = zip(shares.names[:SHARES_LISTED], shares.sampler.quotas, shares.sampler.sizes, strict=False)
        for name, quota, size in groups:
            yield f"    {name}: {quota / shares.total:.1%}, {quota / size:.3g} passes over its {size:,}"
        if (more := len(shares.names) - SHARES_LISTED) > 0:
            yield f"    and {more:,} more"
