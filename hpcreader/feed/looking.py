"""Looking around a role, as in a notebook."""

import operator
from typing import Any

import numpy as np

from hpcreader.catalog.lists import find_samples
from hpcreader.core.buffers import BufferPool
from hpcreader.core.errors import ConfigError
from hpcreader.core.log import counted, size_text
from hpcreader.feed.delivery import Delivery
from hpcreader.feed.fetcher import Fetcher
from hpcreader.kernels.buffer import BatchBuffer, Part
from hpcreader.order import Steps


def one_sample(fetcher: Fetcher, name_or_id: str | int, epoch: int | None) -> dict[str, Any]:
    """From its file, as that epoch transforms it, or with None as it is stored."""
    supply, ids = fetcher.supply, _find(fetcher, name_or_id)
    if epoch is None:
        buffer = BatchBuffer(supply.store.sample_fields, 1, BufferPool())
        for found in filter(None, supply.find(0, ids, [], own=False)):
            buffer.add(Part(None, supply.untransformed(found, ids)))
        columns = buffer.finish(None)
    else:
        columns = fetcher.user_steps.alone(epoch, ids)
    return {name: column[0].to(fetcher.delivery.device) for name, column in Delivery.cut(columns, 0, 1).items()}


def describe(fetcher: Fetcher, steps: Steps, held: dict[str, Any]) -> str:
    fields = fetcher.user_steps.pipeline.delivered
    places = [f"{held['in_memory']:,} in memory ({size_text(held['memory'])})"]
    places += [
        f"{held[key]:,} {words}"
        for key, words in (("spilled", "in spill"), ("not_held", "in their files"))
        if held[key]
    ]
    return "\n".join(
        [
            f'Role "{fetcher.supply.role}": {counted(steps.samples, "sample")} in {counted(len(steps), "step")} of '
            f"{steps.batch_size}, on {fetcher.delivery.device}",
            *(f"  {name}: {field}" for name, field in fields.items()),
            f"  this node's records: {', '.join(places)}" + (f", held {held['hold']}" if "hold" in held else ""),
        ]
    )


def _find(fetcher: Fetcher, name_or_id: str | int) -> np.ndarray:
    store, role = fetcher.supply.store, fetcher.supply.role
    ids = (
        find_samples(store.catalog, name_or_id)
        if isinstance(name_or_id, str)
        else np.array([operator.index(name_or_id)])
    )
    ids = ids[(ids >= 0) & (ids < len(store.catalog))]
    ids = ids[store.selection.in_role(role, ids)]
    if len(ids) != 1:
        example = store.catalog.names(fetcher.supply.order.ids_at(0, np.zeros(1, np.int64)))[0]
        raise ConfigError(
            f'role "{role}" has {len(ids) or "no"} samples by {name_or_id!r}: one of its names is "{example}"'
        )
    return ids
