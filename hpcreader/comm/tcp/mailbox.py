"""Pairing the messages that arrive with the receives that wait for them. The caller holds the endpoint's lock."""

from collections import deque
from dataclasses import dataclass
from typing import Any

import numpy as np

from hpcreader.comm.transport import Allocate


@dataclass(slots=True)
class Letter:
    """A message, from when its header has come."""

    sender: int
    data: np.ndarray
    whole: bool = False


@dataclass(slots=True)
class Claim:
    """A receive. With no `allocate`, any memory will do."""

    allocate: Allocate | None
    letter: Letter | None = None


class Mailbox:
    def __init__(self) -> None:
        self._claims: dict[tuple[int, int, int | None], deque[Claim]] = {}  # by context, tag and sender
        self._unclaimed: dict[tuple[int, int], dict[int, deque[Letter]]] = {}

    def begin(self, context: int, tag: int, sender: int, size: int) -> Letter:
        """Return the place for a message whose header has come."""
        claim = _pop(self._claims, (context, tag, sender)) or _pop(self._claims, (context, tag, None))
        letter = Letter(
            sender, claim.allocate((size,))[:size] if claim and claim.allocate else np.empty(size, np.uint8)
        )
        if claim:
            claim.letter, claim.allocate = letter, None
        else:
            self._unclaimed.setdefault((context, tag), {}).setdefault(sender, deque()).append(letter)
        return letter

    def claim(self, context: int, tag: int, sender: int | None, allocate: Allocate | None) -> Claim:
        """If the message has begun to arrive already, the claim keeps its `allocate`, and must copy it."""
        claim = Claim(allocate)
        if waiting := self._unclaimed.get((context, tag)):
            claim.letter = _pop(waiting, next(iter(waiting)) if sender is None else sender)
            if not waiting:
                del self._unclaimed[context, tag]
        if claim.letter is None:
            self._claims.setdefault((context, tag, sender), deque()).append(claim)
        return claim

    def take_whole(self, context: int, tag: int) -> list[Letter]:
        waiting, letters = self._unclaimed.get((context, tag), {}), []
        for sender in list(waiting):
            while sender in waiting and waiting[sender][0].whole:
                letters.append(_pop(waiting, sender))
        return letters

    def forget(self, context: int) -> None:
        self._claims = {key: claims for key, claims in self._claims.items() if key[0] != context}
        self._unclaimed = {key: letters for key, letters in self._unclaimed.items() if key[0] != context}


def _pop(queues: dict[Any, deque[Any]], key: Any) -> Any:
    """The first of that queue, which goes when it is empty; or None."""
    if (queue := queues.get(key)) is None:
        return None
    if len(queue) == 1:
        del queues[key]
    return queue.popleft()
