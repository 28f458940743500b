"""The ordinary commands of the projects that `flow init` writes for other languages."""

import shutil
from typing import NamedTuple

from tests.support.kafka import skip_or_fail


class Tools(NamedTuple):
    handler: str
    handler_test: str
    test: list
    start: list
    build: list
    # What `build` leaves, as the image runs it.
    program: list


TOOLS = {
    "go": Tools(
        "pricer.go",
        "pricer_test.go",
        test=["go", "test", "./..."],
        start=["go", "run", "."],
        build=["go", "build"],
        program=["./pricer"],
    ),
    "typescript": Tools(
        "src/pricer.ts",
        "src/pricer.test.ts",
        test=["npm", "test"],
        start=["npm", "start"],
        build=["npm", "run", "build"],
        program=["node", "dist/main.js"],
    ),
}


def require_tools(language):
    tools = TOOLS[language]
    if not shutil.which(tools.start[0]):
        skip_or_fail(f"the {language} project needs `{tools.start[0]}` on PATH")
    return tools
