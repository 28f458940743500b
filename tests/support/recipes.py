"""The modules in docs/recipes.md, by the names of their streamlets."""

import re
from pathlib import Path

_PAGE = (Path(__file__).parents[2] / "docs" / "recipes.md").read_text(encoding="utf-8")

SOURCES = {
    re.search(r'^    name = "(.+)"$', source, re.MULTILINE)[1]: source
    for source in re.findall(r"```python\n(.*?)```", _PAGE, re.DOTALL)
}


def recipe(name):
    """The streamlet's class."""
    names = {"__name__": __name__}
    exec(SOURCES[name], names)
    [cls] = [each for each in names.values() if getattr(each, "name", None) == name]
    return cls
