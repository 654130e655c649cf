"""Random numbers from torch within a `call`, such as torchvision's transforms draw, keyed like every other draw."""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

FUNCTIONS = (
    "rand randn randint randperm bernoulli binomial multinomial normal poisson _standard_gamma _sample_dirichlet"
)
METHODS = "bernoulli bernoulli_ cauchy_ exponential_ geometric_ log_normal_ multinomial normal_ random_ uniform_"
TAKE_A_GENERATOR = {
    getattr(owner, name) for owner, names in ((torch, FUNCTIONS), (torch.Tensor, METHODS)) for name in names.split()
}
LIKE = {torch.rand_like: torch.rand, torch.randn_like: torch.randn}  # which in older versions take no generator


class KeyedDraws(TorchFunctionMode):
    """Within it, the calling thread's draws come from a generator of their own. Other threads' are untouched."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._generator: torch.Generator | None = None

    def __torch_function__(self, function: Callable, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        kwargs = kwargs or {}
        if function in LIKE:
            function, args, kwargs = LIKE[function], (args[0].shape,), {"dtype": args[0].dtype} | kwargs
        if function in TAKE_A_GENERATOR and kwargs.get("generator") is None:
            self._generator = self._generator or torch.Generator().manual_seed(self._seed)
            kwargs = kwargs | {"generator": self._generator}
        return function(*args, **kwargs)
