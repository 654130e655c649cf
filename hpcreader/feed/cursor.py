"""Where a role stands between its epochs, and which of a script's passes count."""

import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from traceback import walk_stack

from hpcreader.order import AnySteps
from hpcreader.watchdog.passes import UNKNOWN, Pass, Placed

Place = tuple[int, int]  # an epoch, and the position of its next sample


@dataclass
class CountedPass:
    epoch: int
    stop: int  # the position that it has reached
    end: int  # of its epoch
    noted: Pass  # for the other ranks
    note_at: int = 0  # the position at which to bring that up to date


class Cursor:
    """A pass counts from when its second batch is asked for. Until then it may be only a look, which changes nothing.

    A look cannot be told from the start of a pass, so both get the same batch. But a line of the script that keeps
    looking is a loop of first batches, which must see new data: from its third look on, each gets the next epoch's.
    """

    def __init__(self, steps: AnySteps) -> None:
        self._steps = steps
        self.counted: Place = 0, 0
        self._passes: list[Pass] = []
        self._begun = 0  # passes and looks
        self.clock: Callable[[], int] = lambda: UNKNOWN  # counts the script's collective calls
        self.current: CountedPass | None = None  # the pass that may go on
        self._tentative: tuple[CountedPass, Place] | None = None  # while a pass has had one batch, and is still open
        self._looks: Counter[tuple] = Counter()  # since the last batch that counted, by the lines that led to them
        self._resuming = False  # the next pass goes on in mid-epoch
        self._spent: int | None = None  # a loaded epoch of which `last_batch: drop` leaves nothing
        self._placed, self._unvisited = Placed.NOT, 0

    @property
    def place(self) -> Place:
        """After the last sample delivered."""
        return self._tentative[1] if self._tentative else self.counted

    def history(self) -> tuple[int, tuple[Pass, ...]]:
        """How many looks there have been, and the passes that count. Any thread may ask."""
        passes = tuple(self._passes)
        return self._begun - len(passes), passes

    def next_start(self) -> Place:
        epoch, position = self.counted
        return self.counted if self._resuming or not position else (epoch + 1, 0)

    def set_epoch(self, epoch: int) -> None:
        self._placed = max(self._placed, Placed.BY_EPOCH)
        if self._resuming and epoch == self._spent:
            self._go_to((epoch, self._steps.of(epoch).end), resuming=True)
        else:
            stays = self._resuming and epoch == self.counted[0]
            self._go_to(self.counted if stays else (epoch, 0), resuming=stays)

    def load(self, epoch: int, position: int) -> None:
        self._placed = Placed.BY_STATE
        self._spent = None if position < self._steps.of(epoch).end else epoch
        self._go_to((epoch, position) if self._spent is None else (epoch + 1, 0), resuming=True)

    def begin(self) -> CountedPass:
        epoch, start = self.next_start()
        lines = tuple((frame.f_code, line) for frame, line in walk_stack(sys._getframe()))
        self._looks[lines] += 1
        if self._looks[lines] > 2:
            epoch, start = epoch + sum(max(0, looks - 2) for looks in self._looks.values()), 0
        self._begun += 1
        noted = Pass(epoch, start, False, self._placed, self._unvisited, self.clock())
        return CountedPass(epoch, start, self._steps.of(epoch).end, noted)

    def open(self, this: CountedPass, stop: int) -> None:
        """Its first batch, which ends at `stop`, is being delivered."""
        self._tentative = this, self._after(this, stop)
        if this.noted.place == (self._unvisited, 0):  # a rank that breaks off here has not jumped over the epoch
            self._unvisited += 1

    def is_open(self, this: CountedPass) -> bool:
        return self._tentative is not None and self._tentative[0] is this

    def count(self, this: CountedPass, stop: int) -> None:
        self._go_to(self._after(this, stop), resuming=False)
        self.current, self._placed, self._unvisited = this, Placed.NOT, max(self._unvisited, this.epoch + 1)
        self._passes.append(this.noted)
        self.advance(stop)

    def advance(self, stop: int) -> None:
        this = self.current
        assert this
        this.stop, self.counted = stop, (this.epoch, stop)
        self._tentative = None
        self._looks.clear()
        if stop >= this.note_at:  # at ever longer intervals, so that a step pays nothing
            self.counted = self._after(this, stop)
            this.note_at = min(2 * stop - this.noted.start, this.end)
            self._passes[-1] = this.noted._replace(complete=stop >= this.end, reached=self.clock())

    def leave(self, this: CountedPass) -> None:
        if self.is_open(this):
            self._tentative = None
        elif self.current is this:
            self._looks.clear()

    def _after(self, this: CountedPass, stop: int) -> Place:
        return (this.epoch, stop) if stop < this.end else (this.epoch + 1, 0)

    def _go_to(self, place: Place, resuming: bool) -> None:
        self.counted, self._resuming, self.current, self._tentative = place, resuming, None, None
        self._looks.clear()
