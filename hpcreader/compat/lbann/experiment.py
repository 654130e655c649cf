"""An LBANN prototext: its `data_reader`, and the batch size and seed of its trainer."""

from hpcreader.compat.lbann.kinds import KINDS
from hpcreader.compat.prototext import Message
from hpcreader.core.errors import unknown
from hpcreader.syntax.tree import Needed, Text, Tree, fault, placed

_SPLITS = {"validation_fraction", "tournament_fraction"}


def lbann_config(file: Message, path: Text) -> Tree:
    block = file.block("data_reader")
    block.allow("requires_data_set_metadata", "max_par_io_size")
    metadata = path if "data_set_metadata" in file else None
    readers = [reader for message in block.blocks("reader") if (reader := _reader(message, metadata))]
    top: Tree = {"reader": readers}
    for owner in (file.block("model"), file.block("trainer")):  # the model had these before there were trainers
        for key, field in (("mini_batch_size", "mini_batch_size"), ("seed", "random_seed")):
            if (value := owner.integer(field)) > 0:
                top[key] = Text(str(value), owner.at(field).where)
    file.allow("optimizer", "data_set_metadata")
    block.finish()
    file.finish()
    if not readers:
        file.faults.raise_any()
        raise fault(block.name, '"data_reader" has no "reader" block')
    return placed(top, block.name)


def _reader(message: Message, metadata: Text | None) -> Tree | None:
    name = message.text("name")
    if name.lower() not in KINDS:
        message.faults.add(name, unknown("LBANN reader", name, KINDS))
        return None
    role = message.text("role").lower() or "train"
    reader = KINDS[name.lower()](message) | _selection(message, role)
    reader["role"] = "validate" if role == "validation" else role
    if name.lower() == "jag_conduit":
        reader["data_set_metadata_filename"] = metadata or Needed(
            "the reader needs a data_set_metadata block: name its file, as in --set data_set_metadata_filename=FILE",
            name.where,
        )
    if reader["name"] != "image":
        message.inert("transforms", "image_preprocessor", why=f"LBANN's {name} reader does not apply it")
    elif reader.keys() & _SPLITS:
        reader["validation_transforms"] = reader["transforms"]  # LBANN's splits are copies of their reader

    message.allow("data_local_filedir", "sample_list_keep_order")
    message.allow("num_labels")  # for arrays it is only the width of LBANN's one-hot labels
    message.inert("first_n", "max_files_to_load", why=f"LBANN's {name} reader does not use it")
    message.refuse("is_partitioned", "partition_overlap", "partition_mode", why="give each trainer its own list")
    message.refuse("sample_list_per_model", "index_list_per_model", why="there is no model here; name the list itself")
    message.refuse("gan_labelling", "gan_label_value", why="make those labels in the training script")
    message.finish()
    return placed({key: value for key, value in reader.items() if value != ""}, message.name)


def _selection(message: Message, role: str) -> Tree:
    reader: Tree = {"shuffle": message.flag("shuffle")}
    if message.flag("firstN") or not reader["shuffle"]:
        reader["split_seed"] = None
    for key, spellings in _AMOUNTS.items():
        if role != "train" and key in _SPLITS:
            message.inert(*spellings, why="LBANN splits only the train reader")
            continue
        read = message.integer if key == "absolute_sample_count" else message.number
        given = {name: amount for name in spellings if (amount := read(name))}
        name = next(iter(given), None)
        if name and not (key == "fraction_of_data_to_use" and given[name] == 1):
            reader[Text(key, message.at(name).where)] = given[name]
    return reader


#: Each key's spellings over LBANN's releases; the first that is set wins. Its "percents" were always 0 to 1.
_AMOUNTS = {
    "fraction_of_data_to_use": (
        "train_or_test_fraction",
        "train_or_test_percent",
        "fraction_of_data_to_use",
        "percent_of_data_to_use",
    ),
    "absolute_sample_count": ("absolute_sample_count", "max_sample_count"),
    "validation_fraction": ("validation_fraction", "validation_percent"),
    "tournament_fraction": ("tournament_fraction", "tournament_percent"),
}
