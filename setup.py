"""Compiles the Cython modules. Without a C compiler the install goes on, in plain Python."""

from glob import glob

from Cython.Build import cythonize
from setuptools import Extension, setup

# Debug symbols would make the modules five times larger.
FLAGS = ["-g0"]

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

setup(ext_modules=extensions)
