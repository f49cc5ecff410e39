"""Builds the extension module for pip. Everything else is in pyproject.toml."""

from pathlib import Path

from pybind11.setup_helpers import ParallelCompile, Pybind11Extension
from setuptools import setup
from tvm_ffi import libinfo

ParallelCompile().install()
core = Pybind11Extension(
    "tvmx._core",
    sources=sorted(map(str, Path("cpp").rglob("*.cc"))),
    depends=sorted(map(str, Path("cpp").rglob("*.h"))),
    include_dirs=[".", *libinfo.include_paths()],
    library_dirs=[str(Path(libinfo.find_libtvm_ffi()).parent)],
    libraries=["tvm_ffi"],
    runtime_library_dirs=["$ORIGIN/../tvm_ffi/lib"],
    extra_compile_args=["-O1"],
    cxx_std=20,
)
setup(ext_modules=[core])
