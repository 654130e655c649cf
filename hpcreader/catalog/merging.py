"""Rank r looks at the entries r, r + ranks and so on. This puts together what the ranks found."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from hpcreader.core.errors import DataError
from hpcreader.store.reading import MOST_FAULTS_SHOWN

T = TypeVar("T")


def in_list_order(shares: Sequence[list[T]]) -> list[T]:
    whole: list[Any] = [None] * sum(map(len, shares))
    for rank, share in enumerate(shares):
        whole[rank :: len(shares)] = share
    return whole


def raise_faults(shares: Sequence[Mapping[int, str]]) -> None:
    """Each share has a message for each of its faulty entries."""
    if faults := sorted(fault for share in shares for fault in share.items()):
        more = len(faults) - MOST_FAULTS_SHOWN
        lines = [message for _, message in faults[:MOST_FAULTS_SHOWN]] + [f"and {more} more files"] * (more > 0)
        raise DataError("\n".join(lines))
