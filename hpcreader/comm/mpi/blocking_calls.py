"""mpi4py's blocking calls, made visible to the watchdog.

A call into C has no frame, so a rank that waits in one looks just like a rank that works. Each of these calls is
therefore passed through a Python function, whose frame is at the top of the stack for exactly as long as the call.
"""

import re
from collections import Counter
from collections.abc import Callable
from functools import cache, wraps
from types import FrameType
from typing import Any

from mpi4py import MPI

from hpcreader.comm.patching import replace_attribute

BLOCKING = re.compile(
    r"(neighbor_)?(all)?(gather|scatter|toall|reduce)(_scatter)?(_block|[vw])?|(ex)?scan|barrier|bcast"
    r"|s?send|(send)?recv(_replace)?|m?probe|wait(all|any|some)?|dup|clone|split(_type)?|create(_group|_cart)?",
    re.IGNORECASE,
)
COLLECTIVE = re.compile(r"(?!neighbor).*(gather|scatter|toall|reduce|scan|barrier|bcast).*", re.IGNORECASE)
PICKLING_REDUCTIONS = ("reduce", "allreduce", "scan", "exscan")

#: By each communicator's handle, the blocking collective calls that this process has begun on it.
collective_calls: Counter[int] = Counter()


def is_blocking_call(frame: FrameType, comm: MPI.Intracomm | None) -> bool:
    """Whether this frame, at the top of a stack, is that of a blocking call: on `comm`, if one is given."""
    is_ours = frame.f_globals is globals() and frame.f_code.co_name == "blocking_call"
    return is_ours and (comm is None or frame.f_locals.get("target") == comm)


@cache
def make_visible() -> None:
    for owner in (MPI.Comm, MPI.Intracomm, MPI.Topocomm, MPI.Request, MPI.Message):
        for name in filter(BLOCKING.fullmatch, list(vars(owner))):
            method = vars(owner)[name]
            visible = classmethod(_visible(method.__func__)) if isinstance(method, classmethod) else _visible(method)
            replace_attribute(owner, name, visible)


@cache
def meet_before_first_reductions() -> None:
    """Put a barrier before each communicator's first lower-case reduction. Every rank of the job must call this.

    mpi4py holds the GIL in that reduction until all ranks have joined it, so a rank that came early would not serve
    the samples that the others need to get there.
    """
    has_met = MPI.Comm.Create_keyval(nopython=True)

    def after_meeting(method: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(method)
        def reduction(comm: MPI.Intracomm, /, *args: Any, **options: Any) -> Any:
            if not comm.Get_attr(has_met):
                comm.Set_attr(has_met, 1)
                if comm.is_intra and MPI.UNDEFINED not in world_ranks(comm):  # spawned processes would not join in
                    comm.Barrier()
            return method(comm, *args, **options)

        return reduction

    for owner in (MPI.Comm, MPI.Intracomm):
        for name in vars(owner).keys() & PICKLING_REDUCTIONS:
            replace_attribute(owner, name, after_meeting(vars(owner)[name]))


def world_ranks(comm: MPI.Intracomm) -> tuple[int, ...]:
    group, world = comm.Get_group(), MPI.COMM_WORLD.Get_group()
    ranks = tuple(group.Translate_ranks(None, world))
    group.Free()
    world.Free()
    return ranks


def _visible(method: Callable[..., Any]) -> Callable[..., Any]:
    is_collective = COLLECTIVE.fullmatch(method.__name__)

    @wraps(method)
    def blocking_call(target: Any, /, *args: Any, **options: Any) -> Any:
        if is_collective:
            collective_calls[target.handle] += 1
        return method(target, *args, **options)

    return blocking_call
