"""Where each image's boxes come from: its own line, one COCO file, or YOLO's label files."""

import os
from collections.abc import Callable
from dataclasses import replace

from hpcreader.compat.label_map import read_label_map
from hpcreader.config.model import Reader
from hpcreader.config.paths import plain_path
from hpcreader.core.errors import ConfigError, ListError
from hpcreader.core.listing import Listing
from hpcreader.formats.detection import coco, yolo


def list_samples(reader: Reader, read_entries: Callable[[], Listing]) -> Listing:
    label_map = read_label_map(reader.label_map_file) if reader.label_map_file else None
    whole_set = reader.data_filename if (reader.data_filename or "").lower().endswith(".json") else None
    if whole_set and not (reader.sample_list or reader.data_file_pattern):
        prefix = plain_path(reader.data_filedir or os.path.dirname(whole_set))
        listing: Listing = coco.list_images(reader, whole_set, prefix, label_map)
        if not reader.label_filename:
            return listing
    else:
        listing = replace(read_entries(), classes=label_map)
    other_file = None if reader.data_filename == listing.origin else reader.data_filename
    labels = reader.label_filename or other_file or listing.label_file
    if labels and listing.annotations is not None:
        raise ConfigError(
            f"{reader.where or listing.origin}: the {reader.name} reader takes its labels from the annotations that "
            f"{listing.origin} names, not from {labels}: list the images alone if that is their COCO file"
        )
    if labels and labels == listing.label_file and not os.path.exists(labels):
        raise ListError(f"{listing.origin}: its label line names {labels}, which does not exist")
    if labels:
        return coco.join(reader, labels, listing)
    if listing.annotations is None:
        yolo.require_labels(listing)
    return listing
