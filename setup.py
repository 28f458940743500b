"""Compiles the kernel. Without a C compiler the install goes on, and uses the Python twin."""

from glob import glob

from Cython.Build import cythonize
from setuptools import Extension, setup

kernel = Extension(
    "sidecar.records._kernel",
    ["sidecar/records/_kernel.pyx"],
    include_dirs=["sidecar/records"],
    depends=sorted(glob("sidecar/records/*.pxi") + glob("sidecar/records/*.h")),
    # Debug symbols would make the module five times larger.
    extra_compile_args=["-g0"],
)
extensions = cythonize([kernel], quiet=True)
# Set afterwards, because cythonize makes new Extension objects and does not copy this.
for extension in extensions:
    extension.optional = True

setup(ext_modules=extensions)
