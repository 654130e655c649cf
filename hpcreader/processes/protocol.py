"""What a rank and its workers say to each other."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from hpcreader.core.fields import Sample
from hpcreader.processes.shared import Parcel

#: A job's board begins with the number of rows that have been taken. Then comes the row that each worker is at.
TAKEN, AT = 0, 1

#: Does some work for that row's sample, watched for stalls, and names the sample in any fault.
Attempt = Callable[[int, Callable[[], Any]], Any]


class Program(Protocol):
    """The user's code, with ours around it. It goes to each worker once, and a job with each run of rows."""

    #: Whether the script and the code may share variables, so that a change by either must reach the other.
    shares_variables: bool

    def sample(self, job: Any, row: int) -> Sample: ...

    def state(self, job: Any) -> Any:
        """If making samples changes this, the rank must make them itself."""


class Order(NamedTuple):
    program: Parcel  # its surroundings and its `OwnCode`, and then itself
    job: Parcel | None  # its board, and then its rows, itself and its results. With None, the program is only loaded
    live: set[int]  # the blocks that the rank still has
    place: int = 0  # of this worker among the job's


class Reply(NamedTuple):
    left: list[int]  # the rows that the rank must make
    why: str  # for the first of them; or why the program cannot be loaded
    ragged: dict[str, dict[int, np.ndarray]]
