"""Compiles the kernel. Without a C compiler the install goes on, and uses the Python twin."""

from glob import glob

from Cython.Build import cythonize
from setuptools import Extension, setup

[kernel] = cythonize(
    Extension(
        "sidecar.records._kernel",
        ["sidecar/records/_kernel.pyx"],
        include_dirs=["sidecar/records"],
        extra_compile_args=["-g0"],
    ),
    quiet=True,
)
# Set afterwards, because cythonize makes a new Extension that has only the generated C.
kernel.optional = True
# These reach the source distribution by being named here.
kernel.depends = sorted(
    path for suffix in ("pyx", "pxi", "h") for path in glob(f"sidecar/records/*.{suffix}")
)

setup(ext_modules=[kernel])
