"""The keys that users write: the model's, and those that the loader resolves."""

from typing import Any

from pydantic import NonNegativeInt, PositiveInt

from hpcreader.config.formats import FORMATS, METADATA, SCHEMAS, Format
from hpcreader.config.model import Config, DataStore, Reader, Section


class Shared(Section):
    """Top-level keys that only serve to complete the readers."""

    mini_batch_size: PositiveInt | None = None
    batch_size_per_rank: PositiveInt | None = None
    batch_budget: Any = None  # which the reader checks
    trainer: NonNegativeInt | None = None


class PerTrainer(Section):
    sample_list_per_trainer: bool = False


BATCH_SIZES = ("mini_batch_size", "batch_size_per_rank", "batch_budget")
SUBSETS = ("fraction_of_data_to_use", "absolute_sample_count")
TRANSFORMS = ("transforms", "validation_transforms")
LISTS = ("sample_list", "data_filename", "data_file_pattern")
PATHS = ("sample_list", "data_filename", "data_filedir", "label_filename", "label_map_file", *SCHEMAS, METADATA)
#: A reader may have one key of each group, and an override of one replaces the others.
RIVALS = (BATCH_SIZES, SUBSETS, ("sample_list", "data_file_pattern"), ("fields", SCHEMAS[1], METADATA))

TOP_KEYS = {*Config.model_fields, *Shared.model_fields}
STORE_KEYS = set(DataStore.model_fields)
READER_KEYS = {*Reader.model_fields, *PerTrainer.model_fields, *SCHEMAS, METADATA} - {"where"}

_FILES = {*LISTS, "data_filedir", "sample_list_per_trainer", "num_labels", "split_by"}


def foreign_keys(kind: Format) -> set[str]:
    """The keys that only other formats use."""
    own = {*kind.keys, *(_FILES if kind.grammar else ())}
    return _FILES.union(*(other.keys for other in FORMATS.values())) - own
