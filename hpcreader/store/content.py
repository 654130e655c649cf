"""A few samples' digests, by which a resume state or a run record notices that the data was made anew.

They are of content, so data that was copied, moved or compressed differently still fits. docs/order.md has the format.
"""

import json

import numpy as np
import xxhash

from hpcreader.core.buffers import scratch_rows
from hpcreader.core.errors import DataError
from hpcreader.core.fields import Sample, WiderFields
from hpcreader.core.meter import Meter
from hpcreader.store.store import Store

DIGITS = 4  # for each sample
UNKNOWN = "-" * DIGITS
HASHED = 2**20  # values of an array, at most


def content_of(store: Store, meter: Meter) -> str:
    """After the preload, which has read the samples already unless they are not held. Collective."""
    cluster, ids = store.cluster, _witnesses(store)
    needed = ids[~store.files.unneeded(ids)]  # the others may be damaged without every rank knowing
    mine = needed[store.owners(needed) == cluster.node][cluster.local_rank :: cluster.local_size].tolist()
    digests = store.digests if store.decoder else cluster.agree(lambda: {k: _of_arrays(store, k, meter) for k in mine})
    return _text(store, ids, {sample: digest for part in cluster.gather(digests) for sample, digest in part.items()})


def content_now(store: Store, meter: Meter) -> str:
    """Outside a job, from whichever of the files can be read."""
    ids, digests = _witnesses(store), {}
    for sample in ids.tolist():
        try:
            decoder = store.decoder
            digests[sample] = (
                digest_of_file(decoder.load(sample, meter)) if decoder else _of_arrays(store, sample, meter)
            )
        except (DataError, WiderFields):
            continue
    return _text(store, ids, digests)


def first_change(then: str, now: str) -> int | None:
    """Which witness differs, if any does. Digests of other fields, or of another subset, say nothing."""
    (setting, old), (same, new) = (text.partition(":")[::2] for text in (then, now))
    pairs = [(old[at : at + DIGITS], new[at : at + DIGITS]) for at in range(0, min(len(old), len(new)), DIGITS)]
    changed = [k for k, (one, other) in enumerate(pairs) if one != other and UNKNOWN not in (one, other)]
    return changed[0] if changed and setting == same else None


def digest_of_file(encoded: Sample) -> str:
    """A sample of several files has a `field/data` for each, and one for detection has its boxes' `label`."""
    digest = xxhash.xxh3_64()
    for name in [name for name in encoded if name.rpartition("/")[2] in ("data", "label")] or encoded:
        digest.update(np.ascontiguousarray(encoded[name]).data)
    return digest.hexdigest()[:DIGITS]


def _witnesses(store: Store) -> np.ndarray:
    """Fewer where each is large, since `replay` reads them."""
    ids = store.selection.witnesses()
    return ids if store.decoder else ids[: max(2, scratch_rows(store.sample_size))]


def _of_arrays(store: Store, sample: int, meter: Meter) -> str:
    if sample in store.files.skipped:
        return UNKNOWN
    found = next(filter(None, store.find(np.array([sample]), None, None, meter)))
    digest = xxhash.xxh3_64()
    for name in sorted(found.views):
        values = found.views[name].array(0).ravel()
        digest.update(values[:: len(values) // HASHED + 1].tobytes())
    return digest.hexdigest()[:DIGITS]


def _text(store: Store, ids: np.ndarray, digests: dict[int, str]) -> str:
    sound = {sample: digest for sample, digest in digests.items() if sample not in store.files.skipped}
    return f"{_setting(store)}:{''.join(sound.get(sample, UNKNOWN) for sample in ids.tolist())}"


def _setting(store: Store) -> str:
    """All that decides which samples are looked at, and what is read of them."""
    read = store.reader.model_dump(mode="json", include={"fields", "unpack"}, exclude_defaults=True)
    setting = read, store.selection.witnesses().tolist()
    return xxhash.xxh3_64_hexdigest(json.dumps(setting, sort_keys=True).encode())[:8]
