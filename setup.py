"""Builds the optional compiled module. Where that fails, as with no compiler, specguard installs without it."""

import sys

import numpy
from setuptools import Extension, setup

compiled = Extension(
    "specguard.arrays._compiled",
    ["specguard/arrays/_compiled.c"],
    include_dirs=[numpy.get_include()],
    # A NaN must fail its comparisons, whatever CFLAGS says.
    extra_compile_args=["/O2"] if sys.platform == "win32" else ["-O3", "-fno-fast-math"],
    optional=True,
)
setup(ext_modules=[compiled])
