"""How an epoch's positions are cut into steps, and each step into ranks' shares."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Steps:
    """With 10 samples, a batch size of 4 and 3 ranks:

    position  0 1 2 3 | 4 5 6 7 | 8 9
    rank      0 0 1 2 | 0 0 1 2 | 0 1
    """

    samples: int
    batch_size: int
    ranks: int
    last_batch: str | None = None
    joins_last: bool = False  # the last few samples, too few for the ranks, are part of the step before

    def __len__(self) -> int:
        whole = self.last_batch == "drop" or self.joins_last
        return self.samples // self.batch_size if whole else -(-self.samples // self.batch_size)

    @property
    def end(self) -> int:
        """The position after the epoch's last."""
        return len(self) * self.batch_size if self.last_batch in ("drop", "pad") else self.samples

    @property
    def last_size(self) -> int:
        return self.end - (len(self) - 1) * self.batch_size

    def of(self, epoch: int) -> "Steps":
        """Every epoch has the same steps."""
        return self

    def for_one_rank(self) -> "Steps":
        """Every sample once, in batches of a rank's usual size."""
        return Steps(self.samples, -(-self.batch_size // self.ranks), 1)

    def start_of(self, step: int) -> int:
        return step * self.batch_size

    def numbers(self, stops: np.ndarray) -> np.ndarray:
        """Of the steps that end at these positions."""
        return np.minimum((stops - 1) // self.batch_size, len(self) - 1)

    def after(self, start: int, count: int) -> int:
        """The position `count` steps on from `start`, at most the epoch's end.

        A state saved under another batch size starts inside a step. The rest of that step is then a step of its own,
        unless that would leave a rank with nothing: then it joins the next.
        """
        step = start // self.batch_size
        if start % self.batch_size and (step + 1) * self.batch_size - start < self.ranks:
            step += 1
        return (step + count) * self.batch_size if step + count < len(self) else self.end

    def edges(self, start: int, count: int) -> np.ndarray:
        """Where up to `count` steps from `start` begin, and where the last ends."""
        stop = self.after(start, count)
        return np.concatenate(
            [[start], np.arange(self.after(start, 1), min(stop, len(self) * self.batch_size), self.batch_size), [stop]]
        )

    def shares(self, edges: np.ndarray, rank: int) -> tuple[np.ndarray, np.ndarray]:
        """The first position and the length of the rank's share of each step, as `numpy.array_split` cuts."""
        each, extra = np.divmod(np.diff(edges), self.ranks)
        return edges[:-1] + rank * each + np.minimum(rank, extra), each + (rank < extra)

    def units_left(self, position: int) -> int:
        """Of what the ranks share out, from that position to the epoch's end."""
        return self.end - position

    def place(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The step and the rank that each position falls to."""
        steps = np.minimum(positions // self.batch_size, len(self) - 1)
        offsets = positions - steps * self.batch_size
        each, extra = np.divmod(np.where(steps == len(self) - 1, self.last_size, self.batch_size), self.ranks)
        among_longer = offsets < extra * (each + 1)
        return steps, np.where(among_longer, offsets // (each + 1), (offsets - extra) // np.maximum(each, 1))
