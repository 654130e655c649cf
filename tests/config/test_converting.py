import argparse
import re

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from hpcreader.catalog.lists import read_listing
from hpcreader.cli import convert
from hpcreader.compat.lbann.transforms import _FIELDS
from hpcreader.config import load_config
from hpcreader.config.writing import to_yaml
from hpcreader.core.errors import ConfigError
from hpcreader.transforms import Pipeline

LBANN = """
    trainer { mini_batch_size: 32 random_seed: 7 block_size: 256 }
    data_reader {
      reader {
        name: "imagenet" role: "train"
        index_list: "old/train.txt" data_filedir: "lists" index_list_per_trainer: true
        percent_of_data_to_use: 0.5 validation_percent: 0.1
        transforms { horizontal_flip {} }
        transforms { to_lbann_layout {} }
        transforms { normalize { means: "0.1 0.2 0.3" stddevs: "1 2 3" } }
      }
      reader { name: "jag_conduit" role: "test" shuffle: true sample_list: "jag.txt" max_sample_count: 1 }
    }
    data_set_metadata {
      schema {
        independent { pieces: JAG_Scalar } scalar_prefix: "/s/"
        jag_scalar_filters: "a[1]" jag_scalar_prefix_filters { key_prefix: "im" min_len: 4 }
      }
    }
"""
CAFFE = """
    layers {
      type: IMAGE_DATA top: "data" top: "label"
      image_data_param { source: "a.txt" root_folder: "pics/" is_color: false crop_size: 3 mirror: true scale: 0.5 }
      transform_param { mean_value: 100 }
    }
    layers { type: RELU }
"""
SCHEMA = """
    probe:
      metadata: {scale: 2.0}
      temp: {metadata: {ordering: 20, bias: 1.0}}
      0.0: {ordering: 10, channels: 2, dims: [2, 2], layout: hwc, transpose: chw}
"""


def lbann(fields, name="imagenet"):
    return (
        f'trainer {{ mini_batch_size: 1 }} data_reader {{ reader {{ name: "{name}" data_filename: "a"\n{fields} }} }}'
    )


def caffe(fields="", param=""):
    return f'layer {{ type: "ImageData" image_data_param {{ source: "a"\n{param} }} {fields} }}'


def steps(reader):
    return [(spec.name, spec.args) for spec in reader.transforms]


def test_lbann(write, tmp_path):
    config = load_config(write("configs/experiment", LBANN), trainer=2)
    train, test = config.reader
    assert (config.seed, train.mini_batch_size, train.sample_list) == (7, 32, str(tmp_path / "lists/t2_train.txt"))
    assert (train.shuffle, train.split_seed, test.shuffle, test.split_seed) == (False, None, True, 0)
    assert (train.fraction_of_data_to_use, train.validation_fraction, test.absolute_sample_count) == (0.5, 0.1, 1)
    assert steps(train) == [
        ("horizontal_flip", {"p": 0}),
        ("bgr", {}),
        ("scale", {"scale": 1 / 255}),
        ("normalize", {"means": [0.1, 0.2, 0.3], "stddevs": [1, 2, 3], "max_value": 1}),
    ]
    assert train.validation_transforms == train.transforms
    [scalars] = test.fields["samples"].pack
    assert (scalars.path, scalars.exclude) == ("s/*", ("a[[]1]", "im??*"))


@pytest.mark.parametrize("name", _FIELDS)
def test_each_lbann_transform_is_one_of_ours(write, name):
    integers, floats = _FIELDS[name]
    fields = [f"{key}: 4" for key in integers] + [f"{key}: 0.5" for key in floats]
    fields += ['means: "0.5" stddevs: "0.5"'] * name.startswith("normalize")
    [reader] = load_config(write("a.prototext", lbann(f"transforms {{ {name} {{ {' '.join(fields)} }} }}"))).reader
    assert len(reader.transforms) == 2
    assert Pipeline(reader.transforms).random == bool(re.search("random|flip|jitter|cutout", name))


def test_old_caffe_layers(write, tmp_path):
    train, test = load_config(write("nets/a.prototxt", CAFFE)).reader
    assert (train.role, train.shuffle, train.mini_batch_size, test.role) == ("train", False, 1, "test")
    assert (train.data_filename, train.data_filedir) == (str(tmp_path / "a.txt"), str(tmp_path / "pics"))
    rest = [("horizontal_flip", {"p": 0.5}), ("subtract_mean", {"means": [100]}), ("scale", {"scale": 0.5})]
    assert steps(train) == [("grayscale", {}), ("random_crop", {"height": 3, "width": 3}), *rest]
    assert steps(test) == [("grayscale", {}), ("center_crop", {"height": 3, "width": 3, "rounding": "down"}), *rest]


@pytest.mark.parametrize(
    ("rules", "roles"),
    [
        ("include { phase: TEST }", ["test"]),
        ("exclude { phase: TEST }", ["train"]),
        ('include { phase: TRAIN not_stage: "x" } include { phase: TEST stage: "val" }', ["train", "val"]),
        ('include { stage: "b" stage: "a" }', ["train-a-b", "test-a-b"]),
        ("include { phase: TRAIN min_level: 1 } include { phase: TEST max_level: 0 }", ["test"]),
    ],
)
def test_phases_and_stages(write, rules, roles):
    assert [reader.role for reader in load_config(write("a.prototxt", caffe(rules))).reader] == roles


@pytest.mark.parametrize(
    ("text", "name"),
    [
        (lbann("is_partitioned: true"), "is_partitioned"),
        (lbann("sample_list_per_model: true"), "sample_list_per_model"),
        (lbann("shufle: false"), "shuffle"),
        (lbann("shuffle: true shuffle: false"), "shuffle"),
        (lbann("validation_percent: 10"), "validation_fraction"),
        (lbann("absolute_sample_count: 5 fraction_of_data_to_use: 0.5"), "absolute_sample_count"),
        (lbann("transforms { blur {} }"), "blur"),
        (lbann("transforms { pad { pad: 1 mode: 2 } }"), "mode"),
        (lbann("image_preprocessor { noiser { factor: 1 } }"), "noiser"),
        (lbann("image_preprocessor { augmenter { rotation: 5 } }"), "rotation"),
        (lbann('image_preprocessor { subtractor { image_to_sub: "m.bin" } }'), "image_to_sub"),
        ("\n" + lbann("", "numpy"), "disable_responses"),
        (caffe(param="rand_skip: 4"), "rand_skip"),
        (caffe(param="new_height: 4"), "new_width"),
        (caffe('transform_param { mean_file: "m" mean_value: 1 }'), "mean_value"),
        (caffe("transform_param { resize_param {} }"), "resize_param"),
        (caffe("include { min_level: 1 }"), "include"),
        (caffe("include { phase: TRAIN } exclude { phase: TEST }"), "exclude"),
        (caffe('} layer { type: "Data"'), "type"),
    ],
    ids=lambda value: value[-30:],
)
def test_what_cannot_be_honoured_is_named(write, faults_of, text, name):
    [fault] = faults_of(write("a.prototext", "\n" + text))
    assert fault.startswith("a.prototext:2: ") and f'"{name}"' in fault


def test_an_unsupported_reader_lists_the_others(write, faults_of):
    [fault] = faults_of(write("a.prototext", lbann("", "mnist")))
    assert re.match(r'a.prototext:1: .*"mnist".*numpy_npz', fault)
    assert faults_of(write("a.prototext", "data_reader {}")) == ['a.prototext:1: "data_reader" has no "reader" block']


@pytest.mark.parametrize(
    "text",
    [
        'layer { type: "HDF5Data" top: "x" hdf5_data_param { source: "a" batch_size: 1 } }',
        lbann("", "numpy_npz_conduit_reader"),
    ],
    ids=["caffe", "lbann"],
)
def test_paths_may_share_a_line_also_once_converted(write, text):
    write("a", "0.h5 1.h5\n2.h5 3.h5\n")
    config = load_config(write("a.prototext", text))
    for reader in *config.reader, *load_config(write("a.yaml", to_yaml(config))).reader:
        assert len(read_listing(reader)) == 4
        assert reader.shares_samples == (reader.role == "test")


def test_what_did_nothing_there_is_reported(write, caplog):
    [reader, _] = load_config(write("a.prototxt", caffe(param="crop_size: 3"))).reader
    assert [name for name, _ in steps(reader)] == ["bgr", "scale"]
    assert 'a.prototxt:2: "crop_size" has no effect' in caplog.text


def with_schemas(write, data, experiment):
    schemas = {"data_schema_filename": write("d.yaml", data), "experiment_schema_filename": write("e.yaml", experiment)}
    return {"mini_batch_size": 1, "reader": [{"name": "hdf5", "sample_list": "a", **schemas}]}


def test_schema_directives_trickle_down_and_the_experiment_wins(write):
    source = with_schemas(write, SCHEMA, "metadata: {bias: 3}\nprobe: {metadata: {pack: samples, coerce: float}}")
    members = load_config(source).reader[0].fields["samples"].pack
    assert [(m.path, m.dtype, m.scale, m.bias, m.shape, m.transpose) for m in members] == [
        ("probe/0.0", "float32", 2, 3, (2, 2, 2), (2, 0, 1)),
        ("probe/temp", "float32", 2, 3, None, None),
    ]


@pytest.mark.parametrize(
    ("experiment", "words"),
    [
        ("probe:\n  tmep:", 'e.yaml:2: unknown field "probe/tmep": did you mean "probe/temp"'),
        ("probe:\n  metadata: {scael: 2}", 'e.yaml:2: unknown metadata key "scael"'),
        ("probe/temp:\n  metadata: {scale: [1, 2]}", 'e.yaml:2: "scale" has 2 values'),
        ("probe/temp:\n  metadata: {coerce: string}", '"string"'),
        ("probe/0.0:\n  metadata: {layout: chw, transpose: hwc}", 'e.yaml:2: "transpose" can only be'),
    ],
)
def test_schema_faults(write, faults_of, experiment, words):
    [fault] = faults_of(with_schemas(write, SCHEMA, experiment))
    assert words in fault


@pytest.mark.parametrize("text", [LBANN, CAFFE], ids=["lbann", "caffe"])
def test_convert_prints_the_same_config(write, capsys, meaning, text):
    parser = argparse.ArgumentParser()
    convert.add_arguments(parser)
    convert.main(parser.parse_args([write("a.prototext", text), "--set", "trainer=1", "--set", "seed=4"]))
    converted = load_config(write("elsewhere/a.yaml", capsys.readouterr().out))
    assert meaning(converted) == meaning(load_config("a.prototext", {"trainer": 1, "seed": 4}))


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=150)
@given(st.sampled_from([LBANN, CAFFE, SCHEMA]), st.data())
def test_damaged_files_load_or_are_refused(write, text, data):
    words = re.findall(r'"[^"]*"|[\w.]+|\s+|.', text)
    others = st.sampled_from([*sorted(set(words)), "", "-1", "0", '""', "{}", "[]", "nan", "1e999", "9" * 30])
    for _ in range(data.draw(st.integers(1, 3))):
        words[data.draw(st.integers(0, len(words) - 1))] = data.draw(others)
    damaged = "".join(words)
    source = with_schemas(write, damaged, "probe:") if text is SCHEMA else write("a.prototext", damaged)
    try:
        assert load_config(source, trainer=0).reader
    except ConfigError as error:
        assert re.match(r".*(\.prototext|\.yaml|config)", str(error))
