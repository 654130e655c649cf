import pytest
from hypothesis import given
from hypothesis import strategies as st

from hpcreader.compat.prototext import Message, parse_prototext
from hpcreader.core.errors import ConfigError
from hpcreader.syntax.tree import Faults


def parse(text):
    return parse_prototext(text, "f", Faults())


def plain(value):
    return {k: [plain(v) for v in vs] for k, vs in value.fields.items()} if isinstance(value, Message) else value


def test_every_form():
    text = r"""
        # a comment { "
        a: 1; a: [2, -3.5e-1f], s: "x#" 'y\t\'\101\x42\303\251é'
        m { e: ENUM } m: < e: "}" > m [{}, {n: []}]
    """
    assert plain(parse(text)) == {
        "a": ["1", "2", "-3.5e-1f"],
        "s": ["x#y\t'ABéé"],
        "m": [{"e": ["ENUM"]}, {"e": ["}"]}, {}, {"n": []}],
    }


def test_values_are_typed_on_request():
    message = parse("a: 0x10 b: 010 c: 1.5f d: True e: 'x' e: 'y' f: 1.5 g: 2 hh {}")
    assert (message.integer("a"), message.integer("b"), message.number("c"), message.flag("d")) == (16, 8, 1.5, True)
    assert not message.faults.lines
    message.text("e"), message.integer("f"), message.flag("g"), message.text("h"), message.finish()
    assert [line.split('"')[1] for line in message.faults.lines] == ["e", "f", "g", "hh"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a {\r\n b: 1\r\n", 'f:3: .*"}" of "a" at f:1.*end of the file'),
        ("a: 1\n}", "f:2: expected a field"),
        ('\na: "open\n"', "f:2: .*not closed"),
        ("a: /data/x", "needs quotes"),
        (r'a: "C:\data"', "unknown escape"),
        ("a 1", 'expected ":"'),
        ("a: [1 2]", 'expected ","'),
        ("a {" * 100_000, "64 levels"),
        ("a: [" + "1," * 300_000, "200,000 values"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_errors(text, words):
    with pytest.raises(ConfigError, match=words):
        parse(text)


@given(
    st.recursive(
        st.just({}),
        lambda inner: st.dictionaries(st.sampled_from("abc"), st.lists(inner | st.text(), min_size=1, max_size=3)),
        max_leaves=8,
    ),
    st.sampled_from([" ", "\r\n", "; ", ",\t", " # '\n"]),
)
def test_what_is_written_is_read(tree, gap):
    def value(item):
        if isinstance(item, dict):
            return "{" + block(item) + "}"
        return '"' + "".join(c if c.isalnum() else "".join(f"\\{b:03o}" for b in c.encode()) for c in item) + '"'

    def block(fields):
        return "".join(f"{name}: {value(item)}{gap}" for name, items in fields.items() for item in items)

    assert plain(parse(block(tree))) == tree


@given(st.lists(st.sampled_from([*"{}<>[]:;,\"'\\#\n a1é\0", "\\x", "\\777", "a:", "a{"])).map("".join))
def test_any_text_parses_or_is_refused(text):
    try:
        assert isinstance(parse(text), Message)
    except ConfigError as error:
        assert str(error).startswith("f:")
