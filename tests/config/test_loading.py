import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from hpcreader.config import Config, expand_path, keys, load_config
from hpcreader.config.model import FieldSpec
from hpcreader.config.writing import to_yaml
from hpcreader.core.errors import ConfigError

DOCS = Path(__file__).parents[2] / "docs"
CONFIG = """
    data_reader:
      mini_batch_size: 256
      last_batch: drop
      reader:
        - name: imagenet
          sample_list: lists/train.txt
          transforms:
            - resize: {height: 8, width: 8}
            - colorize
        - name: hdf5
          role: test
          batch_size_per_rank: 4
          data_filename: /data/test.h5
          fraction_of_data_to_use: 1e-1
          fields: [data, label]
      data_store: {max_mem: 2GiB, copies: 1}
"""


def one_reader(name="hdf5", **reader):
    return {"mini_batch_size": 2, "reader": [{"name": name, "sample_list": "list.txt", **reader}]}


def test_defaults_and_paths(write, tmp_path):
    config = load_config(write("configs/a.yaml", CONFIG))
    train, test = config.reader
    assert (train.name, train.role, train.shuffle, train.where) == ("image", "train", True, "configs/a.yaml:5")
    assert (train.mini_batch_size, train.batch_size_per_rank, config.last_batch) == (256, None, "drop")
    assert (test.mini_batch_size, test.batch_size_per_rank, test.shuffle) == (None, 4, False)
    assert train.sample_list == str(tmp_path / "configs/lists/train.txt")
    assert [(t.name, t.args, t.where) for t in train.transforms] == [
        ("resize", {"height": 8, "width": 8}, "configs/a.yaml:8"),
        ("colorize", {}, "configs/a.yaml:9"),
    ]
    assert test.fraction_of_data_to_use == 0.1
    assert config.data_store.max_mem == 2**31
    assert load_config(one_reader("video")).reader[0].split_by == "file"


def test_it_survives_json_and_yaml(write, meaning):
    fields = {"a": {"pack": ["x", {"path": "g/*", "exclude": ["y"]}], "span": [1, None], "scale": [1, 2]}, "no": "010"}
    args = {"texts": ["1e3", "010", "true", "null", ""], "numbers": [1e-9, 1e22, 3, True, None]}
    odd = one_reader(fields=fields, sample_list="a$$b", split_seed=None, transforms=[{"x": args}])
    for source in (write("a.yaml", CONFIG), odd | {"run_record": "$$.json", "data_store": {"spill_dir": "$X/$$"}}):
        config = load_config(source)
        assert Config.model_validate(json.loads(json.dumps(config.model_dump(mode="json")))) == config
        assert meaning(load_config(write("elsewhere/b.yaml", to_yaml(config)))) == meaning(config)
    assert config.reader[0].transforms[0].args == args


def test_values_are_typed_by_their_key(write):
    text = """
        seed: 010
        mini_batch_size: 1_000
        reader:
          - name: hdf5
            role: no
            shuffle: yes
            sample_list: 2024-01-01
            fields: [000123, 10:20, 1.10, on]
            transforms:
              - call: {function: a.b:c, args: {rate: 1e-3, id: 007, country: NO, n: -2, flag: true, text: "3"}}
    """
    config = load_config(write("a.yaml", text))
    [reader] = config.reader
    assert (config.seed, reader.mini_batch_size, reader.role, reader.shuffle) == (10, 1000, "no", True)
    assert list(reader.fields) == ["000123", "10:20", "1.10", "on"]
    args = reader.transforms[0].args["args"]
    assert repr(args) == repr({"rate": 0.001, "id": "007", "country": "NO", "n": -2, "flag": True, "text": "3"})


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "---\n" + text.replace("\n", "  # note\n\n") + "...\n",
        lambda text: text.replace("hdf5", "HDF5").replace("role: test", "role: Test").replace("drop", "DROP"),
        lambda text: text.replace("2GiB", "2G").replace("256", '"256"'),
    ],
)
def test_as_users_save_it(write, meaning, change):
    clean = Path(write("a.yaml", CONFIG))
    assert meaning(load_config(write("b.yaml", change(clean.read_text())))) == meaning(load_config(clean))


def test_all_faults_at_once(write, faults_of):
    text = """
        data_reader:
          seed: -1
          mini_batch_size: 8
          reader:
            - name: image
              shufle: true
              sample_list: $HPCREADER_UNSET/a.txt
              new_length: 3
              num_labels: 2
              num_labels: 3
            - name: hdf
              role: test
              fields: {x: {dtpye: float32}, y: {dtype: text}}
          data_store:
            exchange: gather
    """
    faults = faults_of(write("a.yaml", text))
    expected = {
        2: "greater than or equal to 0",
        6: 'did you mean "shuffle"',
        7: "HPCREADER_UNSET",
        8: '"new_length" has no meaning for the image reader',
        10: "also at a.yaml:9",
        11: 'did you mean "hdf5"',
        13: 'did you mean "dtype"',
        15: "'allgather'",
    }
    for line, words in expected.items():
        assert any(fault.startswith(f"a.yaml:{line}: ") and words in fault for fault in faults), (line, faults)
    assert len(faults) == len(expected) + 1


def test_merges_are_not_repeats(write):
    text = """
        reader:
          - &train {name: image, sample_list: a.txt, mini_batch_size: 4, role: train}
          - role: test
            <<: *train
            mini_batch_size: 2
    """
    train, test = load_config(write("a.yaml", text), ["reader.0.num_labels=3"]).reader
    assert (test.role, test.mini_batch_size, test.sample_list, test.num_labels) == ("test", 2, train.sample_list, None)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(50)), "200,000 values"),
        ("a: " + "[" * 100_000, "64 levels|nesting depth"),
        ("- " * 100_000, "64 levels"),
        ("a: &a [*a]", "not defined"),
        ("#" * (4 * 2**20 + 1), "4 MiB"),
        ("".join(f"k{i}: 1\n" for i in range(5000)), "stopped after 100 faults"),
        ("seed: !!python/object/apply:os.getpid []", "is not supported"),
        ("seed: 1\n---\nseed: 2", "a.yaml:3: a second YAML document"),
        ("data_reader:\n\tseed: 1", "a.yaml:2: .*not tabs"),
        ("a:\xa0\n  b: 1\n  c: 2", "line 1 has a no-break space"),
        ("seed: \0", "not valid YAML"),
        ("", 'should hold "data_reader"'),
        ("seed: 1\ndata_reader: {reader: []}", 'a.yaml:1: "seed" belongs under'),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_unreadable_yaml(write, text, words):
    with pytest.raises(ConfigError, match=words):
        load_config(write("a.yaml", text))


def test_unreadable_files(write, faults_of):
    Path("latin.yaml").write_bytes(b"seed: 1\n# caf\xe9")
    assert faults_of("latin.yaml") == ["latin.yaml:2: is not UTF-8 text: save it as that"]
    assert faults_of("none.yaml") == ["none.yaml: No such file or directory"]


@pytest.mark.parametrize(
    ("reader", "words"),
    [
        ({"fraction_of_data_to_use": 0.5, "absolute_sample_count": 3}, "both given"),
        ({"mini_batch_size": 1, "batch_size_per_rank": 3}, "both given"),
        ({"fraction_of_data_to_use": 0}, "leaves no sample"),
        ({"validation_fraction": 0.5, "tournament_fraction": 0.5}, "leaves no sample"),
        ({"validation_fraction": 0.5, "role": "validate"}, 'role "validate" is made twice'),
        ({"validation_transforms": []}, 'needs "validation_fraction"'),
        ({"sample_list": None}, "has no samples"),
        ({"sample_list": None, "data_file_pattern": "*"}, 'needs "data_filedir"'),
        ({"sample_list_per_trainer": True}, "trainer=0"),
        ({"data_schema_filename": "a"}, 'needs "experiment_schema_filename"'),
        ({"name": "numpy", "sample": "group"}, "no groups"),
        ({"name": "dataset"}, '"sample_list" has no meaning'),
        ({"num_labels": True}, "valid integer"),
        ({"fields": ["a", "a"]}, "repeated"),
        ({"fields": {"a": {"path": "a", "pack": ["b"]}}}, "keep one"),
        ({"fields": {"a": {"shape": [-1, -1]}}}, "one may be -1"),
        ({"fields": {"a": {"transpose": [0, 2]}}}, "each axis"),
        ({"fields": {"a": {"scale": float("nan")}}}, "finite"),
        ({"transforms": [{"resize": None, "height": 3}]}, "indented under it"),
        ({"where": "x"}, "unknown reader key"),
    ],
)
def test_contradictions(faults_of, reader, words):
    [fault] = faults_of(one_reader(**reader))
    assert words in fault


def test_a_reader_needs_a_batch_size_and_its_own_role(faults_of):
    assert "no batch size" in faults_of({"reader": one_reader()["reader"]})[0]
    assert "made twice" in faults_of({"mini_batch_size": 1, "reader": one_reader()["reader"] * 2})[0]


def test_a_blank_split_seed_is_refused_where_it_matters(write, faults_of):
    text = "mini_batch_size: 1\nreader:\n- name: image\n  sample_list: a.txt\n  split_seed:{}\n"
    path, split = write("a.yaml", text.format("  # to do")), ["validation_fraction=0.1"]
    for settings in split, ["absolute_sample_count=3"], [*split, "reader.0={split_seed: }"]:
        [fault] = faults_of(path, settings)
        assert '"split_seed" has no value' in fault
    assert load_config(path).reader and load_config(path, [*split, "split_seed=3"]).reader[0].split_seed == 3
    for null in " null", " ~":
        assert load_config(write("a.yaml", text.format(null)), split).reader[0].split_seed is None


def test_another_name_for_train_is_not_left_unshuffled(write, faults_of):
    assert 'only the role "train" is shuffled' in faults_of(one_reader(role="training"))[0]
    assert load_config(write("a.yaml", to_yaml(load_config(one_reader(role="training", shuffle=False))))).reader
    beside = one_reader()
    beside["reader"] += one_reader(role="train_eval")["reader"]
    assert [reader.shuffle for reader in load_config(beside).reader] == [True, False]


def test_forms_of_fields():
    for fields in (["a"], {"a": None}, {"a": "a"}, {"a": {"path": "a"}}):
        assert load_config(one_reader(fields=fields)).reader[0].fields == {"a": FieldSpec(path="a")}
    [reader] = load_config(one_reader(fields={"args": {"dtype": "double"}})).reader
    assert reader.fields == {"args": FieldSpec(path="args", dtype="float64")}


def test_python_values(write, tmp_path):
    table = np.arange(3)
    call = {"call": {"function": json.dumps, "args": {"table": table, "size": (1, 2)}}}
    source = one_reader(sample_list=Path("a b.txt"), num_labels=np.int64(3), transforms=(call, {"x": {"y": table}}))
    before = repr(source)
    config = load_config({"data_reader": source}, {"shuffle": False})
    [reader] = config.reader
    assert (reader.sample_list, reader.num_labels) == (str(tmp_path / "a b.txt"), 3)
    args = reader.transforms[0].args
    assert args["function"] is json.dumps and args["args"]["table"] is table and args["args"]["size"] == (1, 2)
    assert config.model_dump(mode="json")["reader"][0]["transforms"][0]["args"]["function"] == "json:dumps"
    assert repr(source) == before


def test_variables(write, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    monkeypatch.setenv("SET", "/set")
    monkeypatch.setenv("EMPTY", "")
    assert [expand_path(text) for text in ("~/a", "${SET}x/$SET", "$$SET$")] == ["/home/me/a", "/setx//set", "$SET$"]
    with pytest.raises(ConfigError, match="EMPTY"):
        expand_path("$EMPTY/data")
    for written, kept in (("$LOCAL/x", "$LOCAL/x"), ("spill", str(tmp_path / "spill"))):
        assert load_config(one_reader(), {"data_store.spill_dir": written}).data_store.spill_dir == kept


def test_lists_per_trainer():
    source = one_reader(sample_list="/d/train.txt", sample_list_per_trainer=True)
    assert load_config(source, trainer=3).reader[0].sample_list == "/d/t3_train.txt"
    assert load_config(source, ["trainer=0"], trainer=3).reader[0].sample_list == "/d/t0_train.txt"


def test_overrides(write, tmp_path, meaning):
    path = write("configs/a.yaml", CONFIG)
    settings = {
        "data_reader.seed": 3,
        "data_store.exchange": "direct",
        "reader.0.shuffle": False,
        "reader.train.sample_list": "x: #1.txt",
        "reader.0.transforms.0.resize.height": 5,
        "reader.test.fields": ["a"],
        "absolute_sample_count": 7,
        "mini_batch_size": 6,
    }
    config = load_config(path, [f"{key}={value}" for key, value in settings.items()])
    assert meaning(config) == meaning(load_config(path, settings))
    train, test = config.reader
    assert (config.seed, config.data_store.exchange, config.data_store.max_mem) == (3, "direct", 2**31)
    assert (train.shuffle, train.sample_list) == (False, str(tmp_path / "x: #1.txt"))
    assert (train.transforms[0].args, list(test.fields)) == ({"height": 5, "width": 8}, ["a"])
    for reader in config.reader:
        assert (reader.mini_batch_size, reader.batch_size_per_rank) == (6, None)
        assert (reader.absolute_sample_count, reader.fraction_of_data_to_use) == (7, None)


def test_nested_overrides_merge(write):
    nested = {"data_reader": {"data_store": {"hold": "encoded"}, "reader": {"test": {"split_seed": None}}}}
    config = load_config(write("a.yaml", CONFIG), nested)
    assert (config.data_store.hold, config.data_store.max_mem) == ("encoded", 2**31)
    assert [reader.split_seed for reader in config.reader] == [0, None]


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("sed=1", '--set sed: unknown key "sed": did you mean "seed"'),
        ("exchange=direct", '"data_store.exchange"'),
        ("seed=x", '--set seed: "seed" is "x"'),
        ("seed", "key=value"),
        ("reader.2.shuffle=true", "a list of 2"),
        ("reader.tset.shuffle=true", 'did you mean "test"'),
        ("mini_batch_size.x=1", "inside a single value"),
    ],
)
def test_bad_overrides(write, faults_of, setting, words):
    [fault] = faults_of(write("a.yaml", CONFIG), [setting])
    assert words in fault


NAMES = st.sampled_from(sorted({*keys.TOP_KEYS, *keys.READER_KEYS, *keys.STORE_KEYS, *FieldSpec.model_fields}))
WORDS = st.sampled_from(["hdf5", "train", "0", "", "args", "mean_file", "<<", "data_reader"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | WORDS | st.text(max_size=4),
    lambda values: st.lists(values, max_size=3) | st.dictionaries(NAMES | WORDS, values, max_size=3),
    max_leaves=6,
)


@given(st.dictionaries(NAMES, VALUES, max_size=3), st.lists(NAMES | WORDS, min_size=1, max_size=3), VALUES)
def test_any_values_load_or_are_refused(tmp_path_factory, reader, path, value):
    file = tmp_path_factory.getbasetemp() / "fuzz.yaml"
    source = one_reader()
    source["reader"][0] |= reader
    file.write_text(yaml.safe_dump(source))
    for arguments in ((source,), (file,), (one_reader(), {".".join(path): value})):
        try:
            config = load_config(*arguments)
        except ConfigError as error:
            assert str(error)
        else:
            assert Config.model_validate(config.model_dump(mode="json")) == config


def test_yaml_needs_no_converter(write):
    script = "import sys, hpcreader.config as c; c.load_config('a.yaml'); print(*sys.modules)"
    write("a.yaml", CONFIG)
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"hpcreader.compat.prototext", "h5py", "torch", "mpi4py"} & set(modules)


def test_the_reference_has_every_key_and_its_examples_load(write):
    page = (DOCS / "config.md").read_text()
    every = {*keys.TOP_KEYS, *keys.READER_KEYS, *keys.STORE_KEYS, *FieldSpec.model_fields}
    assert {key for key in every if f"`{key}`" not in page} == set()
    examples = re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)
    assert examples and all(load_config(write("a.yaml", example)).reader for example in examples)


def test_a_key_in_the_wrong_section_is_told_its_place(faults_of):
    reader = {"name": "image", "sample_list": "a.txt", "seed": 1}
    assert faults_of({"mini_batch_size": 2, "split_seed": 1, "max_mem": "1G", "reader": [reader]}) == [
        'config: "split_seed" belongs in a reader',
        'config: "max_mem" belongs under "data_store"',
        'config: "seed" belongs beside "reader"',
    ]
