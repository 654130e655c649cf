"""Telling whether a user's code has drawn random numbers, from the states of the generators."""

import pickle
import random
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

#: By a name for messages: a generator of Python, NumPy or torch, or a module that stands for its global one.
Generators = Mapping[str, Any]


def global_generators() -> dict[str, Any]:
    generators = {"Python's global generator": random, "NumPy's global generator": np.random}
    if torch := sys.modules.get("torch"):
        generators["torch's global generator"] = torch.default_generator
    return generators


def is_generator(value: object) -> bool:
    torchs = getattr(sys.modules.get("torch"), "Generator", ())
    kinds = random.Random, np.random.Generator, np.random.RandomState, torchs
    return issubclass(type(value), kinds) and not issubclass(type(value), random.SystemRandom)


def snapshot(generators: Generators | None = None) -> dict[str, bytes]:
    """Each generator's state, by name; by default the global ones'. It changes when any thread draws, or seeds."""
    chosen = global_generators() if generators is None else generators
    return {name: _comparable(_state(generator)) for name, generator in chosen.items()}


def changed(before: Mapping[str, bytes], after: Mapping[str, bytes]) -> list[str]:
    return [name for name, state in before.items() if after[name] != state]


def advance_global_generators() -> None:
    random.random()
    np.random.random()
    if torch := sys.modules.get("torch"):
        torch.rand(1, device="cpu")


@contextmanager
def global_generators_preserved() -> Iterator[None]:
    states = [(generator, _state(generator)) for generator in global_generators().values()]
    try:
        yield
    finally:
        for generator, state in states:
            (generator.setstate if generator is random else generator.set_state)(state)


def _state(generator: Any) -> Any:
    if generator is random or isinstance(generator, random.Random):
        return generator.getstate()
    if generator is np.random or isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    return generator.bit_generator.state if isinstance(generator, np.random.Generator) else generator.get_state()


def _comparable(state: Any) -> bytes:
    return state.numpy().tobytes() if hasattr(state, "numpy") else pickle.dumps(state)
