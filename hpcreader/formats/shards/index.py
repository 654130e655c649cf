"""Where one shard's samples lie, from its headers."""

import os
import re
import tarfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from itertools import islice
from typing import BinaryIO

import numpy as np

from hpcreader.config.formats import ARCHIVES, format_of
from hpcreader.config.model import FieldSpec, Reader
from hpcreader.core.columns import running_total
from hpcreader.core.errors import DataError, ListError
from hpcreader.core.listing import Listing, Shards
from hpcreader.core.strings import Strings
from hpcreader.formats.joined.media import field_error, media_fields

LABEL = "cls"
MAX_LABEL_BYTES = 64
HEADERS_AT_ONCE = 256
_COMPRESSED = re.compile(rb"\x1f\x8b\x08|BZh[1-9]1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|\x04\x22\x4d\x18")

#: A sample's members, by what follows the first dot of their names, in lower case.
Members = dict[str, tarfile.TarInfo]
#: Tells the watchdog of one short piece of work. A shard may be too large to be one.
Watch = Callable[[], AbstractContextManager[None]]


def shard_fields(reader: Reader, listing: Listing) -> dict[str, FieldSpec]:
    """Those that are decoded from members. `label` may be written among the fields, and still means `.cls`."""
    specs = reader.fields or {}
    if "label" in specs and specs["label"] in (FieldSpec(path="label"), FieldSpec(path=LABEL)):
        reader = reader.model_copy(update={"fields": {name: specs[name] for name in specs if name != "label"}})
    specs = media_fields(reader, listing)
    for name, spec in specs.items():
        if listing.columns and str(spec.column) in listing.columns.files:
            raise field_error(
                reader, name, 'has a column of files, but a shard\'s sample is its members: give a "path"'
            )
    return specs


class ShardIndexer:
    def __init__(self, reader: Reader, specs: Mapping[str, FieldSpec], *, labelled: bool) -> None:
        """With `labelled`, the `.cls` members are read."""
        self._extensions = {
            name: None if (spec.path or "data") == "data" else spec.path for name, spec in specs.items()
        }
        self._images = tuple(suffix for suffix in format_of(reader.name).suffixes if suffix not in ARCHIVES)
        self._labelled = labelled

    def index(self, path: str, watch: Watch) -> Shards:
        with watch():
            file = open(path, "rb")  # noqa: SIM115
        with file:
            samples, labels = _scan(file, self._labelled, watch)
            length = os.fstat(file.fileno()).st_size
        choices: dict[tuple[str, ...], list[str]] = {}  # samples mostly have the same members
        keys, places = [], []
        for key, members in samples.items():
            if (extensions := tuple(members)) not in choices:
                choices[extensions] = self._choose(key, extensions)
            if choices[extensions]:
                keys.append(key)
                places.append([(_plain(members[each]).offset_data, members[each].size) for each in choices[extensions]])
        if samples and not keys:
            key, members = next(iter(samples.items()))
            raise DataError(f'holds no images, but members such as "{key}.{next(iter(members))}"')
        if labels and (lacking := [key for key in keys if key not in labels]):
            raise DataError(f'"{lacking[0]}" has no .{LABEL} member, though other samples have one')
        offsets, sizes = np.array(places, np.int64).reshape(len(keys), len(self._extensions), 2).transpose(2, 0, 1)
        numbers = np.array([labels[key] for key in keys], np.int64) if labels else None
        return Shards(np.array([0, len(keys)]), Strings.of(keys), offsets, sizes, np.array([length]), numbers)

    def _choose(self, key: str, extensions: Sequence[str]) -> list[str]:
        """Each field's member, or none if these are no sample, as a README is not."""
        images = [extension for extension in extensions if f".{extension}".endswith(self._images)]
        named = {name: _matching(path, extensions, images) for name, path in self._extensions.items() if path}
        if not images and LABEL not in extensions and not any(named.values()):
            return []
        rest = [image for image in images if [image] not in named.values()]
        for name in self._extensions:
            if len(found := named.get(name, rest)) != 1:
                raise DataError(
                    f'field "{name}" needs one image of "{key}", but {len(found)} of its members fit '
                    f"({', '.join(extensions)}): a sample's members share their names up to the first dot, and a field "
                    'chooses by the rest, as in "fields: {data: {path: jpg}}"'
                )
        return [named.get(name, rest)[0] for name in self._extensions]


def _matching(path: str, extensions: Sequence[str], images: Sequence[str]) -> list[str]:
    """The path "seg" also stands for "seg.png"."""
    path = path.lower().lstrip(".")
    return [path] if path in extensions else [image for image in images if image.rpartition(".")[0] == path]


def _scan(file: BinaryIO, labelled: bool, watch: Watch) -> tuple[Mapping[str, Members], dict[str, int]]:
    """The samples in the order of their first members, and their labels."""
    samples: dict[str, Members] = defaultdict(dict)
    files: dict[str, tarfile.TarInfo] = {}
    labels = {}

    def add(member: tarfile.TarInfo) -> bool:
        name = os.path.normpath(member.name)
        # tar stores a file's second name as a link.
        files[name] = member = files.get(os.path.normpath(member.linkname), member) if member.islnk() else member
        folder, slash, base = name.rpartition("/")
        stem, _, extension = base.partition(".")
        if stem and extension and not member.isdir() and not name.startswith("__MACOSX/"):
            key, extension = folder + slash + stem, extension.lower()
            if extension in samples[key]:
                raise DataError(f'has two members "{name}"')
            samples[key][extension] = member
            if labelled and extension == LABEL:  # now, while these bytes are buffered
                labels[key] = _label(file, _plain(member))
        return True

    members, more = _members(file), True
    while more:
        with watch():
            more = sum(map(add, islice(members, HEADERS_AT_ONCE))) == HEADERS_AT_ONCE
    return samples, labels


def _members(file: BinaryIO) -> Iterator[tarfile.TarInfo]:
    if _COMPRESSED.match(file.read(tarfile.BLOCKSIZE)):
        raise DataError(
            "is compressed, so its samples cannot be read by position: decompress it to a plain .tar, as gunzip does. "
            "Images are compressed already, so it will hardly grow"
        )
    file.seek(0)
    try:
        with tarfile.TarFile(fileobj=file, encoding="utf-8") as archive:
            yield from archive
            _check_end(file, archive.offset)
    except tarfile.TarError as error:
        raise DataError(f"is not a whole tar file: {error}") from None


def _plain(member: tarfile.TarInfo) -> tarfile.TarInfo:
    if not member.isreg() or member.issparse():
        raise DataError(
            f'the member "{member.name}" is no plain file: pack the shard with "tar --dereference", and not "--sparse"'
        )
    return member


def _label(file: BinaryIO, member: tarfile.TarInfo) -> int:
    file.seek(member.offset_data)
    text = file.read(min(member.size, MAX_LABEL_BYTES))
    if len(text) < min(member.size, MAX_LABEL_BYTES):
        raise DataError(f'is truncated, within "{member.name}"')
    if not re.fullmatch(rb"\s*[-+]?[0-9]{1,18}\s*", text):
        raise DataError(f'"{member.name}" should be a whole number, but is "{text.decode(errors="replace").strip()}"')
    return int(text)


def _check_end(file: BinaryIO, offset: int) -> None:
    """tarfile takes a damaged header, or a file that is cut between two members, for the end."""
    file.seek(offset)
    while block := file.read(1 << 20):
        if block.strip(b"\0"):
            raise DataError(f"is damaged after byte {offset}, or is several tar files joined: pack it again")
    if file.tell() < offset + tarfile.BLOCKSIZE:
        raise DataError("is truncated: it lacks the mark that ends a tar file")


def joined_shards(listing: Listing, shards: Sequence[Shards]) -> Shards:
    """Of one for each entry."""
    counts = np.array([len(shard.keys) for shard in shards])
    labelled = np.array([shard.labels is not None for shard in shards])
    if not counts.any():
        raise ListError(f"{listing.origin}: its {len(listing)} shards hold no samples")
    for entry in np.flatnonzero(~labelled & (counts > 0))[: int(labelled.any())].tolist():
        raise DataError(f"{listing.where(entry)}: {listing.path(entry)}: has no .{LABEL} members, as other shards have")
    lengths = np.concatenate([shard.keys.lengths for shard in shards])
    return Shards(
        running_total(counts),
        Strings(np.concatenate([shard.keys.text for shard in shards]), running_total(lengths)),
        np.concatenate([shard.offsets for shard in shards]),
        np.concatenate([shard.sizes for shard in shards]),
        np.concatenate([shard.lengths for shard in shards]),
        np.concatenate([shard.labels for shard in shards if shard.labels is not None]) if labelled.any() else None,
    )
