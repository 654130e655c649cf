"""Resume state: a stored format, described in docs/order.md."""

from collections.abc import Mapping
from typing import Any

import xxhash

from hpcreader.core.errors import StateError
from hpcreader.core.id_sets import digest_of
from hpcreader.order import ORDER_VERSIONS, AnySteps, Order
from hpcreader.store.content import first_change

STATE_VERSION = 2  # version 1 lacks the content after the fingerprint
MEANINGS = {
    "role": "role",
    "list": "sample list (its names, their order or their labels)",
    "selection": "selection (the subset, the split, split_seed, the window, the weights or samples_per_epoch)",
    "shuffle": "shuffle setting",
    "seed": "seed",
}


def identity(order: Order, fingerprint: str, content: str) -> dict[str, Any]:
    """All that decides the order. Ranks, batch size and where the data is do not."""
    selection = digest_of(order.selected)
    if order.sampler:
        numbers = (each.astype(each.dtype.newbyteorder("<")).tobytes() for each in order.sampler.numbers())
        selection += f":{xxhash.xxh3_64_hexdigest(b''.join(numbers))}"
    return {
        "version": STATE_VERSION,
        "order_version": order.version,
        "role": order.role,
        "list": f"{fingerprint}:{content}",  # in one key, so that a checkpoint of version 1 has every key
        "selection": selection,
        "shuffle": order.shuffle,
        "seed": order.seed,
    }


def read_state(
    state: Mapping[str, Any], expected: dict[str, Any], steps: AnySteps, data_changed: bool = False
) -> tuple[int, int]:
    """The epoch and the position to go on from, which is `steps.end` if `last_batch: drop` leaves out all the rest."""
    if not isinstance(state, Mapping) or "version" not in state:
        raise StateError("this is not a state from a role's state_dict()")
    if state["version"] not in (1, STATE_VERSION) or state.get("order_version") not in ORDER_VERSIONS:
        raise StateError(
            f"the state has version {state['version']} and order version {state.get('order_version')}, but this "
            f"hpcreader reads 1 to {STATE_VERSION} and 1 to {ORDER_VERSIONS[-1]}: use the release that wrote it"
        )
    (then, _, content), (now, _, content_now) = (str(each.get("list")).partition(":") for each in (state, expected))
    state, expected = {**state, "list": then}, expected | {"list": now}
    changed = [key for key in MEANINGS if state.get(key) != expected[key]]
    if "list" in changed and "selection" in changed:
        changed.remove("selection")  # which follows from the list
    if changed:
        differences = (f"{MEANINGS[key]}: {state.get(key)} then, {expected[key]} now" for key in changed)
        raise StateError(f"the state was saved with another {'; and another '.join(differences)}")
    if not data_changed and any(
        first_change(*pair) is not None for pair in zip(content.split(), content_now.split(), strict=False)
    ):
        raise StateError(
            "the list is the same, but its samples are not those that the state was saved with: the files were written "
            "again, so ids, and any split, now stand for other data. To go on all the same, call "
            "load_state_dict(state, data_changed=True)"
        )
    epoch, position = state.get("epoch"), state.get("position")
    if not (isinstance(epoch, int) and isinstance(position, int) and epoch >= 0 and 0 <= position <= steps.samples):
        raise StateError(f"the state is damaged: epoch {epoch!r}, position {position!r} of {steps.samples}")
    steps = steps.of(epoch)
    left = steps.units_left(position)
    if position == steps.samples or (left < steps.ranks and steps.last_batch == "drop"):
        return epoch, steps.end
    if left < steps.ranks and steps.last_batch != "short":
        raise StateError(
            f"the state leaves a last step of {steps.end - position} samples in epoch {epoch}, so some of the "
            f'{steps.ranks} ranks would get nothing. Set last_batch to "drop" (leave it out) or "short" '
            "(accept empty batches)"
        )
    return epoch, position
