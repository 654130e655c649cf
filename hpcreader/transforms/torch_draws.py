"""Random numbers from torch within a `call`, such as torchvision's transforms draw, keyed like every other draw."""

import random
import sys
import threading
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
#: In older versions these take no generator.
LIKE: dict[Callable, Callable] = {
    torch.rand_like: torch.rand,
    torch.randn_like: torch.randn,
    torch.randint_like: torch.randint,
}
USES_PYTHONS = "torchvision.transforms.transforms"  # in RandomChoice and RandomOrder


class ThreadsOwnRandom(threading.local):
    """Stands for the module `random`, which it is but for a thread within `KeyedDraws`."""

    seed: int | None = None
    generator: random.Random | None = None

    def __getattr__(self, name: str) -> Any:
        if self.seed is not None and self.generator is None:
            self.generator = random.Random(self.seed)
        return getattr(self.generator or random, name)


_random = ThreadsOwnRandom()


class KeyedDraws(TorchFunctionMode):
    """Within it, the calling thread's draws come from a generator of their own. Other threads' are untouched."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._generator: torch.Generator | None = None

    def __enter__(self) -> "KeyedDraws":
        if getattr(module := sys.modules.get(USES_PYTHONS), "random", None) is random:
            module.random = _random  # type: ignore[union-attr]
        _random.seed = self._seed
        return super().__enter__()

    def __exit__(self, *exception: Any) -> None:
        _random.seed = _random.generator = None
        super().__exit__(*exception)

    def __torch_function__(self, function: Callable, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        kwargs = kwargs or {}
        if function in LIKE:
            bounds = (*args[1:], *(kwargs[end] for end in ("low", "high") if end in kwargs))
            kwargs = {"dtype": args[0].dtype} | {key: kwargs[key] for key in kwargs.keys() - {"low", "high"}}
            function, args = LIKE[function], (*bounds, args[0].shape)
        if function in TAKE_A_GENERATOR and kwargs.get("generator") is None:
            self._generator = self._generator or torch.Generator().manual_seed(self._seed)
            kwargs = kwargs | {"generator": self._generator}
        return function(*args, **kwargs)
