from sidecar.local.runner.watch import Watcher


def test_only_settled_changes_to_source_are_reported(tmp_path):
    def write(name, text="x"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)

    def two_looks():
        return [watcher.changed(), watcher.changed()]

    write("lib/a.go")
    watcher = Watcher(tmp_path, ["build/program"])
    for name in ("run.log", ".venv/b.py", "node_modules/c.js", ".#a.py"):
        write(name)
    assert two_looks() == [None, None]

    write("lib/a.go", "edited")
    assert two_looks() == [None, tmp_path / "lib/a.go"]
    assert two_looks() == [None, None]
    write("build/program")
    assert two_looks() == [None, tmp_path / "build/program"]
    (tmp_path / "lib/a.go").unlink()
    assert two_looks() == [None, tmp_path / "lib/a.go"]
