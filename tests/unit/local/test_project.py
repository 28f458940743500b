"""`flow init`, and the demo's project and comparison."""

import pytest
from typer.testing import CliRunner

from sidecar.blueprint import load_pipeline
from sidecar.cli.main import app
from sidecar.local.demo.carts import Shop, differences
from sidecar.local.project import TEMPLATES


def flow(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.mark.parametrize("name", ["shop", "007", "true"])
def test_the_folder_names_the_pipeline(tmp_path, name):
    assert flow("init", tmp_path / name).exit_code == 0
    assert load_pipeline(tmp_path / name / "blueprint.conf").name == name
    files = [each for each in (tmp_path / name).rglob("*") if each.is_file()]
    assert {"Dockerfile", ".gitignore"} <= {each.name for each in files}
    assert not any("PROJECT_NAME" in each.read_text() for each in files)


@pytest.mark.parametrize(
    ("language", "command"),
    [("python", "python pricer.py"), ("go", "go run ."), ("typescript", "npm start")],
)
def test_each_language_gets_the_pipeline_and_only_its_own_source(tmp_path, language, command):
    folder = tmp_path / "shop"
    assert flow("init", folder, "--language", language).exit_code == 0
    pipeline = load_pipeline(folder / "blueprint.conf", None, [folder / "local.conf"])
    assert " ".join(pipeline.streamlets["pricer"].command) == command
    files = [each for each in folder.rglob("*") if each.is_file()]
    assert {"Dockerfile", ".gitignore", "README.md", "orders.jsonl"} <= {x.name for x in files}
    assert len({each.suffix for each in files} & {".py", ".go", ".ts"}) == 1
    # In a lock file, that would name the registry of whoever last wrote it.
    assert not any('"resolved"' in each.read_text() for each in files)


def test_init_overwrites_nothing_and_refuses_a_bad_name(tmp_path):
    (tmp_path / "used").mkdir()
    (tmp_path / "used/README.md").write_text("mine")
    (tmp_path / "file").touch()
    assert "is not empty" in flow("init", tmp_path / "used").stderr
    assert "is a file" in flow("init", tmp_path / "file").stderr
    assert "cannot write" in flow("init", tmp_path / "file/below").stderr
    assert "such as my-shop" in flow("init", tmp_path / "My_Shop").stderr
    assert sorted(each.name for each in tmp_path.rglob("*")) == ["README.md", "file", "used"]


@pytest.mark.parametrize(
    ("source", "name"),
    [("router/cart_router.py", "cart-router"), ("invoicer/invoicer.py", "invoicer")],
)
def test_the_demos_descriptors_are_up_to_date(source, name):
    demo = TEMPLATES / "demo"
    result = flow("descriptor", demo / source, "--check", "-o", demo / f"descriptors/{name}.json")
    assert result.exit_code == 0, result.stderr


@pytest.mark.parametrize(
    ("change", "problems"),
    [
        (lambda out: sorted(out, key=lambda message: message.key), []),
        (lambda out: out[1:], ["lacks 1 record"]),
        (lambda out: out + out[:2], ["has 2 records too many"]),
        (lambda out: out[::-1], ["has a key's records out of order"]),
        (
            lambda out: [out[0]._replace(value=b"{}"), *out[1:]],
            ["lacks 1 record", "has 1 record too many"],
        ),
    ],
)
def test_the_demos_comparison(change, problems):
    shop = Shop()
    for _ in range(200):
        shop.cart()
    found = {**shop.expected, "invoices": change(shop.expected["invoices"])}
    assert differences(shop.expected, found) == [f"invoices {problem}" for problem in problems]
