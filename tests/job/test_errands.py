"""The thread that both exchanges run on."""

import itertools

from hpcreader.cluster import waiting
from hpcreader.store.errands import Errands


def test_the_shortest_sleeps_end_by_themselves(monkeypatch):
    monkeypatch.setattr(waiting, "SPIN", 0)
    monkeypatch.setattr(waiting, "LONGEST_SLEEP", 1e-7)
    errands = Errands(threaded=True)

    def errand():
        yield from itertools.repeat(False, 3)
        return "done"

    for _ in range(200):
        assert errands.submit(errand()).result(timeout=20) == "done"
    errands.close()
