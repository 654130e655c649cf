"""All that is wrong with a file, reported at once."""

from collections.abc import Callable

import numpy as np

from hpcreader.config.model import Reader
from hpcreader.core.errors import ConfigError, ListError

SHOWN = 5  # of each kind


class Faults:
    def __init__(self) -> None:
        self.messages: list[str] = []

    def add(self, message: str) -> None:
        self.messages.append(message)

    def add_each(self, wrong: np.ndarray, describe: Callable[[int], str]) -> None:
        """One kind of fault, at every place where `wrong` is true."""
        places = np.flatnonzero(wrong)
        self.messages += map(describe, places[:SHOWN].tolist())
        if len(places) > SHOWN:
            self.messages[-1] += f" (and {len(places) - SHOWN:,} more like it)"

    def raise_if_any(self) -> None:
        if self.messages:
            raise ListError("\n".join(self.messages))


def config_error(reader: Reader, message: str) -> ConfigError:
    return ConfigError(f"{reader.where}: {message}" if reader.where else message)


def quoted(text: str) -> str:
    return f'"{text}"' if len(text) <= 200 else f'"{text[:200]}..."'
