from sidecar.text.names import did_you_mean, nearest
from sidecar.text.terminal import printable


def test_controls_bidi_marks_and_binary_become_escapes():
    assert printable("a\x1b[2J\n\x9b\u202e\udc80") == r"a\x1b[2J\n\x9b\u202e\udc80"
    assert printable(b"caf\xc3\xa9\xff\x00") == r"café\xff\x00"


def test_any_script_is_left_alone():
    assert printable("日本語 می\u200cخواهم ✓") == "日本語 می\u200cخواهم ✓"


def test_a_suggestion_is_made_only_when_a_name_is_close():
    assert nearest("REVEIW", ["valid", "review"]) == "review"
    assert did_you_mean("vlid", ["valid", "review"]) == "; did you mean valid?"
    assert did_you_mean("other", ["valid", "review"]) == ""
