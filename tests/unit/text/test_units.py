import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sidecar.text.units import format_duration, format_size, parse_duration, parse_size


def test_durations_are_read_as_hocon_spells_them():
    expected = {"500ms": 0.5, "30s": 30, " 5 minutes ": 300, "1.5h": 5400, "2 days": 172800}
    expected |= {"250": 0.25, "1e3 millis": 1, "7us": 7e-6, "3 nanos": 3e-9, "1\u00a0s": 1, "0": 0}
    assert {text: parse_duration(text) for text in expected} == expected


def test_sizes_tell_powers_of_ten_from_powers_of_two():
    expected = {"12": 12, "12 bytes": 12, "1kB": 1000, "1k": 1024, "1.5 KiB": 1536, "2Mi": 2 << 20}
    expected |= {"1 MB": 10**6, "1m": 1 << 20, "1 gibibyte": 1 << 30, "9 exabytes": 9 * 10**18}
    assert {text: parse_size(text) for text in expected} == expected


@pytest.mark.parametrize("parse", [parse_duration, parse_size])
def test_anything_else_is_refused(parse):
    for text in ("", "m", "-1m", "1,5m", "1m30s", "nan", "inf", "1e999", "٣m", "9" * 5000, "1 mb"):
        with pytest.raises(ValueError, match=r"is not a|is negative"):
            parse(text)


def test_formats_use_the_largest_exact_unit():
    assert [format_duration(s) for s in (0, 0.5, 1.5, 20, 120)] == [
        "0s",
        "500ms",
        "1.5s",
        "20s",
        "2m",
    ]
    assert [format_size(n) for n in (0, 1025, 4 << 20)] == ["0 B", "1025 B", "4 MiB"]


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(st.integers(0, 10**12))
def test_what_is_formatted_reads_back(number):
    assert parse_size(format_size(number)) == number
    assert parse_duration(format_duration(number / 1000)) == number / 1000
