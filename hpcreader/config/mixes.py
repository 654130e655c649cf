"""The keys that say which samples an epoch has: what they may be, and how a `mix` becomes one reader for each part."""

import math
from collections.abc import Iterator

from hpcreader.config import keys
from hpcreader.config.model import Reader
from hpcreader.syntax.tree import Faults, Tree, key_in

#: They concern the role as a whole, so a part cannot have them.
ROLE_KEYS = ("role", "shuffle", "last_batch", "samples_per_epoch", "exclude", "mix", "shard", *keys.BATCH_SIZES)


def parts_of(written: Tree, faults: Faults) -> list[Tree]:
    """Each part is the reader, with the part's own keys in place of the reader's."""
    parts, at = written["mix"], key_in(written, "mix")
    if not (isinstance(parts, list) and parts and all(isinstance(part, dict) for part in parts)):
        faults.add(at, '"mix" should be a list of parts, such as "- {sample_list: a.txt, weight: 0.7}"')
        return []
    if len({"weight" in part for part in parts}) > 1:
        faults.add(at, 'only some parts of the mix have a "weight": give all of them one, or none')
    merged = []
    for part in parts:
        for key in part.keys() & ROLE_KEYS:
            faults.add(key_in(part, key), f'"{key}" holds for the whole mix: give it to the reader')
        groups = [rivals for rivals in (*keys.RIVALS, keys.LISTS) if part.keys() & rivals]
        replaced = {"mix", "exclude", "samples_per_epoch", *part, *(key for rivals in groups for key in rivals)}
        own = {key: value for key, value in part.items() if key not in ROLE_KEYS}
        merged.append({key: value for key, value in written.items() if key not in replaced} | own)
    return merged


def epoch_faults(reader: Reader, is_part: bool) -> Iterator[tuple[str, str]]:
    if reader.weight is not None and not is_part:
        yield "weight", '"weight" belongs to a part of a "mix"'
    if reader.mix and all(part.weight == 0 for part in reader.mix):
        yield "mix", "the weights of the mix are all 0"
    if reader.batch_budget and reader.last_batch == "pad":
        yield (
            "last_batch",
            'packs cannot be padded: remove "last_batch", and the last step\'s packs are split to fill it',
        )
    if not isinstance(reader.weights, dict):
        return
    if "field" in reader.weights:
        if len(reader.weights) > 1 or is_part:
            yield "weights", "weights from a field stand alone, with no classes beside them and in no mix"
        return
    try:
        shares = [float(share) for share in reader.weights.values()]
    except ValueError:
        shares = [math.nan]
    if not all(0 <= share < math.inf for share in shares) or not any(shares):
        yield "weights", 'the shares in "weights" should be finite numbers, none below 0 and not all 0'
