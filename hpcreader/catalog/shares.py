"""From `samples_per_epoch`, `weights` and `mix` to the sampler of a reader's own role."""

from collections.abc import Iterator
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from hpcreader.catalog.mixture import Corpus, Mixture
from hpcreader.config.formats import format_of
from hpcreader.core.errors import ConfigError, DataError, unknown
from hpcreader.order.keys import derive_key
from hpcreader.order.samplers import Chains, Sampler, Weighted, quotas_of


class Group(NamedTuple):
    """A part of a mix, a class, or a class within a part."""

    name: str
    share: Fraction
    size: int
    members: np.ndarray | None  # places within its part's selection; None for all


class Shares(NamedTuple):
    sampler: Sampler
    total: int  # samples an epoch
    names: list[str]  # of the groups, if it has any


def shares_of(mixture: Mixture, seed: int, values: dict[int, Any]) -> Shares:
    """`values` has, by list, those that `field_needed` names, masked where they could not be read."""
    reader, corpora = mixture.reader, mixture.corpora
    chosen = [corpus.selection.roles[reader.role] for corpus in corpora]
    sizes = [len(corpus.catalog if ids is None else ids) for corpus, ids in zip(corpora, chosen, strict=True)]
    values = {k: each if chosen[k] is None else each[chosen[k][np.arange(sizes[k])]] for k, each in values.items()}  # type: ignore[index]
    total = reader.samples_per_epoch or sum(sizes)
    if isinstance(reader.weights, dict) and "field" in reader.weights and not reader.mix:
        return Shares(Weighted(_checked(values[0].filled(0), corpora[0]), total, seed, reader.role), total, [])
    groups, members, first = [], [], 0
    for k, (corpus, size) in enumerate(zip(corpora, sizes, strict=True)):
        own = list(_classes(corpus, values[k])) if k in values else [Group("", Fraction(1), size, None)]
        weight = Fraction(str(size if corpus.reader.weight is None else corpus.reader.weight))
        scale, part = weight / sum(group.share for group in own), corpus.catalog.listing.origin * bool(reader.mix)
        groups += [
            each._replace(name=", ".join(filter(None, (part, each.name))), share=each.share * scale) for each in own
        ]
        if values:
            members += [first + (np.arange(size) if each.members is None else each.members) for each in own]
        first += size
    quotas = quotas_of([group.share for group in groups], total)
    for group, quota in zip(groups, quotas, strict=True):
        if group.share and not quota:
            raise ConfigError(
                f"{reader.where}: an epoch of {total:,} samples has no room for {group.name}: raise samples_per_epoch"
            )
    key = derive_key(seed, "chain", reader.role) if reader.shuffle else None
    chains = Chains(
        np.array([group.size for group in groups]), quotas, np.concatenate(members) if members else None, key
    )
    return Shares(chains, total, [group.name for group in groups])


def field_needed(corpus: Corpus) -> str | None:
    weights = corpus.reader.weights
    if isinstance(weights, dict) and "field" in weights:
        return str(weights["field"])
    return None if weights is None else _class_field(corpus)


def _class_field(corpus: Corpus) -> str:
    """The label. Where there is none, it is the only field of `kind: class`, or what the format calls a label."""
    catalog = corpus.catalog
    if catalog.labels is not None or "label" in (corpus.reader.fields or catalog.fields):
        return "label"
    others = [*catalog.classes, *(name for name in format_of(corpus.reader.name).label_names if name in catalog.fields)]
    return others[0] if len(others) == 1 else "label"


def _checked(weights: np.ndarray, corpus: Corpus) -> np.ndarray:
    wrong = ~(np.isfinite(weights) & (weights >= 0))
    if wrong.any():
        ids, place = corpus.selection.roles[corpus.reader.role], wrong.argmax(keepdims=True)
        (name,) = corpus.catalog.names(place if ids is None else ids[place])
        raise DataError(
            f'{corpus.catalog.listing.origin}: "{name}" has the weight {weights[place[0]]}, '
            f"but weights must be finite and 0 or more"
        )
    if not weights.any():
        raise DataError(f'{corpus.catalog.listing.origin}: the weights in "{field_needed(corpus)}" are all 0')
    return weights


def _classes(corpus: Corpus, values: "np.ma.MaskedArray") -> Iterator[Group]:
    known, labels = np.flatnonzero(~np.ma.getmaskarray(values)), values.compressed()
    reader, words = corpus.reader, corpus.catalog.classes.get(_class_field(corpus))
    if (labels != np.rint(labels)).any():
        raise DataError(f'{reader.where}: "weights" needs classes, but "label" has numbers that are not whole')
    order = np.argsort(labels, kind="stable")
    classes, firsts = np.unique(labels[order].astype(np.int64), return_index=True)
    names = [words[number] if words else str(number) for number in classes.tolist()]
    shares = dict.fromkeys(names, 1.0) if reader.weights == "balanced" else reader.weights
    assert isinstance(shares, dict)
    origin = corpus.catalog.listing.origin  # in a mix, another part may well have the class
    if stray := [name for name in shares if name not in names]:
        raise ConfigError(
            f'{reader.where}: "weights" has a class with no samples in {origin}: '
            f"{unknown('class', stray[0], names[:100])}"
        )
    if missing := [name for name in names if name not in shares]:
        raise ConfigError(
            f'{reader.where}: "weights" has no share for the class "{missing[0]}": give 0 to leave it out'
        )
    for name, members in zip(names, np.split(known[order], firsts[1:]), strict=True):
        yield Group(f"class {name}", Fraction(str(shares[name])), len(members), members)
    if len(known) < len(values):
        yield Group("damaged, of no known class", Fraction(0), len(values) - len(known), np.flatnonzero(values.mask))
