"""The code in docs/recipes.md. Its modules go by the names of their streamlets."""

import re
import sys
from pathlib import Path

_PAGE = (Path(__file__).parents[2] / "docs" / "recipes.md").read_text(encoding="utf-8")


def _blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", _PAGE, re.DOTALL)


SOURCES = {
    re.search(r'^    name = "(.+)"$', source, re.MULTILINE)[1]: source
    for source in _blocks("python")
}


def recipe(name):
    """The streamlet's class."""
    names = {"__name__": __name__}
    exec(SOURCES[name], names)
    [cls] = [each for each in names.values() if getattr(each, "name", None) == name]
    return cls


def block(language, containing):
    [found] = [each for each in _blocks(language) if containing in each]
    return found


def serve_recipe(stage, name, **env):
    module = stage.folder / f"{name}.py"
    module.write_text(SOURCES[name])
    return stage.start_streamlet([sys.executable, "-m", "sidecar.sdk", module], env=env)
