import socket

import pytest

from sidecar.text import hocon
from sidecar.text.files import UnreadableFile
from sidecar.text.hocon import read_hocon


@pytest.fixture
def write(tmp_path):
    def write(text, name="main.conf", encoding="utf-8"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(text.encode(encoding))
        return path

    return write


def refusal(path):
    with pytest.raises(UnreadableFile) as caught:
        read_hocon(path)
    return str(caught.value).replace(f"{path.parent}/", "")


def test_substitutions_and_includes(write, monkeypatch):
    monkeypatch.setenv("REGION", "küste")
    write('near = 1\r\ncopy = ${near}\r\ninclude "deep.json"', "sub/part.conf", "utf-16")
    write('{"deep": true}', "sub/deep.json")
    main = write(
        """é { include "sub/part" }, include "absent", a = ${REGION}
        # include url("x")
        text = include "x", quoted = \"""include "x" ok\"""
        include
          required( file("sub/deep.json") ), last = 1"""
    )
    assert read_hocon(main) == {
        "é": {"near": 1, "copy": 1, "deep": True},
        "a": "küste",
        "text": "include x",
        "quoted": 'include "x" ok',
        "deep": True,
        "last": 1,
    }


def test_numbers_keep_their_spelling(write):
    tree = read_hocon(write(f"a = 1.10, b = 007, c = {'9' * 5000}"))
    assert [str(value) for value in tree.values()] == ["1.10", "007", "9" * 5000]
    assert tree["a"] == 1.1


@pytest.mark.parametrize(
    "statement",
    [
        'include url("http://HOST/a.conf")',
        'include "http://HOST/a.conf"',
        'include\n\trequired( url( """HTTP://HOST/a""" ) )',
        r'a = [{ include required("\u0068ttps://HOST/a") }]',
    ],
)
def test_url_includes_are_refused_even_in_an_included_file(write, statement):
    with socket.create_server(("127.0.0.1", 0)) as server:
        write("\n" + statement.replace("HOST", f"127.0.0.1:{server.getsockname()[1]}"), "in.conf")
        assert refusal(write('include "in.conf"')).startswith("in.conf:2: URL includes are refused")
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("a = 1\npassword = hunter2:x", "main.conf:2:19: syntax error"),
        ('a = "hunter2\\q"', "a bad escape"),
        ("a = hunter2${hunter2}", "main.conf:1:12: a substitution names neither"),
        ("a = ${b}\nb = ${a}", "in a circle"),
        ("[1]", "holds a list"),
        ('a = "\\ud800"', "half of a character"),
        ('a = "\\u0000"', "NUL"),
        ("a = " + "[" * 100 + "]" * 100, "more than 64 levels"),
        ("a = " + "{a=" * 9000 + "1" + "}" * 9000, "too deep"),
        ("a." * 9000 + "a = 1", "too deep"),
        ('include "main.conf"', "main.conf:1: main.conf includes itself"),
        ('include required("absent.conf")', "absent.conf is not a file"),
        ('include classpath("a.conf")', "by their path"),
        ('include "a\\u0000b"\nb = :', "main.conf:2:5: syntax error"),
    ],
    ids=lambda text: text[:24],
)
def test_the_cause_is_named_and_the_source_is_not_quoted(write, text, says):
    message = refusal(write(text))
    assert says in message
    assert "hunter2" not in message


def test_an_error_in_an_included_file_names_that_file(write):
    write("a = 1\nb = ${absent}", "in.conf")
    assert refusal(write('include "in.conf"')).startswith("in.conf:2:5: ")


def test_a_large_file_is_refused(write):
    assert "larger than 8 MiB" in refusal(write(" " * (hocon.MAX_BYTES + 1)))


def test_substitutions_that_double_each_other_are_stopped(write):
    doubling = "".join(f"a{n + 1} = ${{a{n}}}${{a{n}}}\n" for n in range(60))
    assert "too much memory or time" in refusal(write(f"a0 = xxxxxxxx\n{doubling}"))
