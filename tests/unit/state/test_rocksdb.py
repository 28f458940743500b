"""The real engine: it equals the one in memory, and gets over damage."""

from contextlib import closing
from random import Random

import pytest

from sidecar.state.engine import StoreError
from sidecar.state.rocksdb import RocksDb
from tests.fake_kafka.disk import Disk


def test_it_answers_as_the_engine_of_the_simulation_does(tmp_path):
    random, real, model = Random(0), RocksDb(tmp_path), Disk().open()

    def key(most=4):
        return b"d" + bytes(random.choices(b"\0a\xff", k=random.randrange(most)))

    for step in range(600):
        entries = [(key(), random.choice((None, b"", b"%d" % step))) for _ in range(4)]
        clear = key(3) if step % 20 == 0 else b""
        keys, prefix = [key() for _ in range(5)], key(2)
        scan = prefix, prefix + key()[1:], random.randint(1, 9)
        for engine in (real, model):
            engine.write(entries, clear)
        assert (real.get(keys), real.keys(*scan)) == (model.get(keys), model.keys(*scan))
        if step % 200 == 0:
            real.close()
            real = RocksDb(tmp_path)
    assert real.size() > 0
    real.close()


def garble(file):
    data = bytearray(file.read_bytes())
    data[100:200] = bytes(100)
    file.write_bytes(data)


DAMAGE = {
    "a block of a table": ("*.sst", garble),
    "a table that is cut short": ("*.sst", lambda file: file.write_bytes(file.read_bytes()[:50])),
    "a missing table": ("*.sst", lambda file: file.unlink()),
    "the manifest": ("MANIFEST-*", lambda file: file.write_bytes(b"junk" * 50)),
    "no manifest": ("MANIFEST-*", lambda file: file.unlink()),
    "an empty CURRENT": ("CURRENT", lambda file: file.write_bytes(b"")),
    "no CURRENT": ("CURRENT", lambda file: file.unlink()),
    "the options": ("OPTIONS-*", garble),
    "the binding's own file": ("*.json", lambda file: file.write_bytes(b"{")),
}


@pytest.mark.parametrize(("pattern", "damage"), DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_store_is_whole_or_empty_and_never_wrong(tmp_path, pattern, damage):
    keys = [b"key %d" % n for n in range(2000)]
    with closing(RocksDb(tmp_path)) as engine:
        engine.write(zip(keys, keys, strict=True))
    files = list(tmp_path.rglob(pattern))
    assert files
    for file in files:
        damage(file)

    def read():
        with closing(RocksDb(tmp_path)) as engine:
            found = engine.get(keys)
            engine.write([(b"it", b"works")])
            return found

    try:
        assert read() in (keys, [None] * len(keys))
    except StoreError:
        assert read() == [None] * len(keys)


def test_two_sidecars_with_one_directory_keep_apart_and_each_place_is_used_again(tmp_path):
    with closing(RocksDb(tmp_path)) as first, closing(RocksDb(tmp_path)) as second:
        first.write([(b"key", b"first")])
        assert second.get([b"key"]) == [None]
    with closing(RocksDb(tmp_path)) as again:
        assert again.get([b"key"]) == [b"first"]


def test_a_directory_that_cannot_be_made_is_named_and_nothing_is_deleted(tmp_path):
    (tmp_path / "file").write_text("mine")
    with pytest.raises(StoreError, match=r"Not a directory.*Check FLOW_STORE_DIR"):
        RocksDb(tmp_path / "file" / "store")
    assert (tmp_path / "file").read_text() == "mine"
