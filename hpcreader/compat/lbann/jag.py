"""The `data_set_metadata` block of LBANN's JAG reader, as the fields `samples` and `responses`."""

import glob

from hpcreader.compat.prototext import Message, parse_prototext
from hpcreader.core.errors import ConfigError, unknown
from hpcreader.syntax.tree import MAX_VALUES, Faults, Tree, fault, placed, read_text


def jag_fields(path: str, faults: Faults) -> Tree:
    file = parse_prototext(read_text(path), path, faults)
    if "data_set_metadata" not in file:
        raise ConfigError(f"{path} has no data_set_metadata block")
    metadata = file.block("data_set_metadata")
    schema, normalization = metadata.block("schema"), metadata.block("normalization")
    pieces = {
        "JAG_Image": _images(schema, _linear(normalization, "image")),
        "JAG_Scalar": _numbers(schema, "scalar", _linear(normalization, "scalar")),
        "JAG_Input": _numbers(schema, "input", _linear(normalization, "input")),
    }
    fields = {}
    for name, variable in (("samples", "independent"), ("responses", "dependent")):
        members = []
        for part in schema.blocks(variable):
            for piece in part.texts("pieces"):
                if piece not in pieces:
                    faults.add(piece, unknown("piece", piece, pieces))
                elif not pieces[piece]:
                    faults.add(piece, f'{piece} needs "jag_image_keys"')
                members += pieces.get(piece, [])
                if len(members) > MAX_VALUES:
                    raise fault(piece, f"a sample may have {MAX_VALUES:,} pieces")
            part.finish()
        if members:
            fields[name] = {"pack": members, "dtype": "float32"}
    if "independent" not in schema:
        schema.fault("independent", "is needed: it lists the pieces of a sample")
    for message in (schema, normalization, metadata):
        message.finish()
    return placed(fields, schema.name)


def _linear(normalization: Message, kind: str) -> list[Tree]:
    params = []
    for message in normalization.blocks(f"jag_{kind}_normalization_params"):
        params.append({"scale": message.number("scale", 1), "bias": message.number("bias")})
        message.finish()
    return params


def _as_lists(params: list[Tree]) -> Tree:
    return {key: [param[key] for param in params] for key in ("scale", "bias")} if params else {}


def _images(schema: Message, params: list[Tree]) -> list[Tree]:
    shape = [schema.integer("image_height"), schema.integer("image_width"), schema.integer("image_num_channels") or 1]
    prefix, keys = schema.text("image_prefix"), schema.texts("jag_image_keys")
    schema.allow("split_jag_image_channels")  # LBANN refuses several channels without it
    if keys and len(params) not in (0, shape[-1]):
        schema.fault("image_num_channels", f"is {shape[-1]}, but there are {len(params)} image normalization params")
    layout = {"dtype": "float32", "shape": shape, **_as_lists(params), "transpose": [2, 0, 1]}
    return [{"path": (prefix + key).lstrip("/"), **layout} for key in keys]


def _numbers(schema: Message, kind: str, params: list[Tree]) -> list[Tree]:
    prefix, keys = schema.text(f"{kind}_prefix"), schema.texts(f"jag_{kind}_keys")
    excluded = [glob.escape(name) for name in schema.texts(f"jag_{kind}_filters")]
    for message in schema.blocks(f"jag_{kind}_prefix_filters"):
        start = message.text("key_prefix")
        excluded.append(glob.escape(start) + "?" * (min(message.integer("min_len"), 2**16) - len(start)) + "*")
        message.finish()
    if not keys:
        path = f"{prefix.strip('/')}/*".lstrip("/")
        return [{"path": path, "exclude": excluded, "dtype": "float64", **_as_lists(params)}]
    if len(params) not in (0, len(keys)):
        schema.fault(f"jag_{kind}_keys", f"has {len(keys)} keys, but there are {len(params)} normalization params")
    return [
        {"path": (prefix + key).lstrip("/"), "dtype": "float64", **param}
        for key, param in zip(keys, params or [{}] * len(keys), strict=False)
    ]
