"""Looking around a role, as in a notebook."""

import operator
from typing import Any

import numpy as np

from hpcreader.core.errors import ConfigError
from hpcreader.core.id_sets import places_in
from hpcreader.core.log import counted, size_text
from hpcreader.exchange.role_supply import RoleSupply
from hpcreader.feed.delivery import cut
from hpcreader.feed.fetcher import Fetcher
from hpcreader.feed.user_steps import UserSteps
from hpcreader.order import AnySteps


def one_sample(fetcher: Fetcher, name_or_id: str | int, epoch: int | None) -> dict[str, Any]:
    """From its file, as that epoch transforms it, or with None as it is stored."""
    supply, steps = fetcher.supply, fetcher.user_steps
    if epoch is None:
        steps = UserSteps(RoleSupply(supply.mixture, supply.held, supply.order, supply.meter, raw=True))
    columns = steps.alone(epoch or 0, _find(supply, name_or_id))
    return {name: column[0].to(fetcher.delivery.device) for name, column in cut(columns, 0, 1).items()}


def describe(fetcher: Fetcher, steps: AnySteps, held: dict[str, Any]) -> str:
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


def _find(supply: RoleSupply, name_or_id: str | int) -> np.ndarray:
    mixture, order = supply.mixture, supply.order
    ids = mixture.find([name_or_id])[0] if isinstance(name_or_id, str) else np.array([operator.index(name_or_id)])
    ids = ids[(ids >= 0) & (ids < len(mixture))]
    ids = ids[places_in(order.selected, ids)[1]]
    if len(ids) != 1:
        example = mixture.names(order.ids_at(0, np.zeros(1, np.int64)))[0]
        raise ConfigError(
            f'role "{order.role}" has {len(ids) or "no"} samples by {name_or_id!r}: one of its names is "{example}"'
        )
    return ids
