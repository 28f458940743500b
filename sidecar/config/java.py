"""The two text formats of Java's Kafka clients. Errors here never quote the text."""

import re

_COMMENT = r"//[^\n]*|/\*.*?\*/"
_QUOTED = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
# A lone backslash is a line continuation that was copied out of a properties file.
_JAAS_TOKEN = re.compile(rf"""\s+|\\\s|{_COMMENT}|({_QUOTED}|[=;]|[^\s=;"']+|.)""", re.DOTALL)
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "b": "\b", "f": "\f"}
_FLAGS = ("required", "requisite", "sufficient", "optional")


def parse_properties(text: str) -> dict[str, str]:
    import javaproperties

    try:
        return javaproperties.loads(text.lstrip("\ufeff"))
    except ValueError:
        raise ValueError("has a \\u that is not followed by four hexadecimal digits") from None


def parse_jaas(text: str) -> tuple[str, dict[str, str]]:
    """The login module's class and its options."""
    tokens = [token for token in _JAAS_TOKEN.findall(text) if token]
    # A whole JAAS file wraps the module in a section.
    if tokens[:2] == ["KafkaClient", "{"] and "}" in tokens:
        tokens = tokens[2 : tokens.index("}")]
    if tokens[-1:] == [";"]:
        tokens.pop()
    names, signs, values = tokens[2::3], tokens[3::3], tokens[4::3]
    if (
        len(tokens) % 3 != 2
        or tokens[1].lower() not in _FLAGS
        or any(sign != "=" for sign in signs)
        or any(token in ("=", ";", '"', "'") for token in (*names, *values))
    ):
        raise ValueError('must be one login module, written <class> required name="value" ...;')
    return tokens[0], {name: _unquote(value) for name, value in zip(names, values, strict=True)}


def _unquote(token: str) -> str:
    if token[0] not in "\"'":
        return token
    return re.sub(r"\\(.)", lambda found: _ESCAPES.get(found[1], found[1]), token[1:-1])
