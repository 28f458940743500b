"""Finding a streamlet's class from `module:Class` or `path/to/file.py:Class`."""

import importlib
import importlib.util
import sys
import traceback
from pathlib import Path
from types import ModuleType

from sidecar.sdk._streamlet import Streamlet, handler_name
from sidecar.text.names import did_you_mean


class LoadError(Exception):
    pass


def load_streamlet(target: str) -> type[Streamlet]:
    """`:Class` may be left out when the module defines one streamlet."""
    location, colon, name = target.rpartition(":")
    if not colon:
        location, name = target, ""
    module = _import(location)
    streamlets = {
        attribute: member
        for attribute, member in vars(module).items()
        if isinstance(member, type) and issubclass(member, Streamlet) and member is not Streamlet
    }
    if not name:
        own = [
            attribute
            for attribute, member in streamlets.items()
            if member.__module__ == module.__name__ and not _missing(member)
        ]
        # A base class may have `process_record` only as a helper for its subclass's `process`.
        by_batch = [streamlets[x] for x in own if handler_name(streamlets[x]) == "process"]
        own = [x for x in own if not any(_is_only_a_base(streamlets[x], y) for y in by_batch)]
        if len(own) != 1:
            found = f"defines {', '.join(own)}" if own else "defines no streamlet"
            raise LoadError(f"{location} {found}: name one, as in {location}:Class")
        name = own[0]
    if name not in streamlets:
        if hasattr(module, name):
            raise LoadError(f"{target} is not a subclass of sidecar.sdk.Streamlet")
        raise LoadError(f"{location} has no {name!r}{did_you_mean(name, streamlets)}")
    if missing := _missing(streamlets[name]):
        raise LoadError(f"{target} does not define {', '.join(missing)}")
    return streamlets[name]


def make_streamlet(target: str) -> Streamlet:
    return load_streamlet(target)()


def _missing(cls: type[Streamlet]) -> list[str]:
    handler = [] if handler_name(cls) else ["process_record or process"]
    return [*handler, *sorted(cls.__abstractmethods__)]


def _is_only_a_base(cls: type[Streamlet], subclass: type[Streamlet]) -> bool:
    return handler_name(cls) != "process" and issubclass(subclass, cls)


def _import(location: str) -> ModuleType:
    is_path = location.endswith(".py") or "/" in location
    if is_path and not Path(location).is_file():
        raise LoadError(f"{location}: no such file")
    if not is_path and not all(
        part.isidentifier() for part in location.replace("-", "_").split(".")
    ):
        raise LoadError(f"expected module:Class or path/to/file.py:Class, not {location!r}")
    try:
        if is_path:
            return _import_file(Path(location).resolve())
        _search_first(Path.cwd())
        return importlib.import_module(location)
    except (Exception, SystemExit) as error:
        raise LoadError(f"cannot import {location}: {_explain(error)}") from error


def _import_file(path: Path) -> ModuleType:
    # A file inside a package is imported by its full name, so that its relative imports work.
    root, parts = path.parent, [path.stem]
    while (root / "__init__.py").is_file():
        root, parts = root.parent, [root.name, *parts]
    _search_first(root)
    if len(parts) > 1:
        return importlib.import_module(".".join(parts))
    # A file called queue.py must not take the place of a module that is already in use.
    name = f"_streamlet_{path.stem}" if path.stem in sys.modules else path.stem
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise ImportError("it is not a .py file")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _search_first(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))


def _explain(error: BaseException) -> str:
    """The error, and the last line of the author's code that it came through."""
    ours = (str(Path(__file__).parents[1]), str(Path(importlib.__file__).parents[1]), "<")
    theirs = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith(ours)
    ]
    where = f" ({theirs[-1].filename}, line {theirs[-1].lineno})" if theirs else ""
    return f"{type(error).__name__}: {error}{where}"
