"""Loads the C++ extension, after checking that it can work with the installed TVM."""

from importlib import metadata

from packaging.requirements import Requirement

# The extension finds TVM's IR by names that change between releases. pyproject.toml agrees.
REQUIREMENTS = ("apache-tvm>=0.27,<0.28", "apache-tvm-ffi>=0.1.14.post0,<0.1.15")


def check_versions() -> None:
    """Raise an ImportError that says what to install, unless the versions are supported."""
    problems = []
    for requirement in map(Requirement, REQUIREMENTS):
        try:
            version = metadata.version(requirement.name)
        except metadata.PackageNotFoundError:
            problems.append(f"{requirement.name} is not installed")
            continue
        if not requirement.specifier.contains(version, prereleases=True):
            problems.append(f"{requirement.name} {version} is not supported")
    if problems:
        command = "pip install " + " ".join(f'"{text}"' for text in REQUIREMENTS)
        raise ImportError(f"tvmx cannot run: {' and '.join(problems)}. Run: {command}")


check_versions()

import tvm  # noqa: E402, F401 - loads the libraries that the extension links to

import tvmx._core as core  # noqa: E402

__all__ = ["core"]
