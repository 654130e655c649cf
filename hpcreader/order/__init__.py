"""Pure functions of the seed: selection, shuffle, steps and shares, and each sample's draws.

All of it is a stored format, specified in docs/order.md. Change a result and users' runs no longer replay.
"""

from hpcreader.order.keys import derive_key
from hpcreader.order.order import Order
from hpcreader.order.permutation import Permutation
from hpcreader.order.plan import AnySteps, Fetch, Planner, StepPlan
from hpcreader.order.selection import select
from hpcreader.order.steps import Steps

ORDER_VERSIONS = 1, 2  # the second only adds samplers, and a role with none keeps the first

__all__ = [
    "ORDER_VERSIONS",
    "AnySteps",
    "Fetch",
    "Order",
    "Permutation",
    "Planner",
    "StepPlan",
    "Steps",
    "derive_key",
    "select",
]
