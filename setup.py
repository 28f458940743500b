"""Compiles the Cython modules, and puts the .proto files in the package.

Without a C compiler the install goes on, in plain Python.
"""

from glob import glob
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_py import build_py

# Debug symbols would make the modules five times larger.
FLAGS = ["-g0"]
PROTOS = sorted(Path("proto").rglob("*.proto"))

kernel = Extension(
    "sidecar.records._kernel",
    ["sidecar/records/_kernel.pyx"],
    include_dirs=["sidecar/records"],
    depends=sorted(glob("sidecar/records/*.pxi") + glob("sidecar/records/*.h")),
    extra_compile_args=FLAGS,
)
short_cuts = [
    Extension(
        f"sidecar.{package}._short_cuts",
        [f"sidecar/{package}/_short_cuts.pyx"],
        extra_compile_args=FLAGS,
    )
    for package in ("protocol", "sdk")
]
extensions = cythonize([kernel, *short_cuts], quiet=True)
# Set afterwards, because cythonize makes new Extension objects and does not copy this.
for extension in extensions:
    extension.optional = True


class BuildWithProtos(build_py):
    """For `flow proto`. Package data cannot come from outside the package."""

    def get_source_files(self):
        """What a source distribution must hold."""
        return [*super().get_source_files(), *map(str, PROTOS)]

    def run(self):
        super().run()
        for source in PROTOS:
            copy = Path(self.build_lib, "sidecar/protocol", source)
            self.mkpath(str(copy.parent))
            self.copy_file(str(source), str(copy))


setup(ext_modules=extensions, cmdclass={"build_py": BuildWithProtos})
