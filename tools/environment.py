"""Installs the pinned tools and libraries into the user's cache, once for each set of pins."""

import asyncio
import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CONDA_PINS = ROOT / "third_party" / "conda.txt"
PIP_PINS = [ROOT / "third_party" / "requirements.txt"]
if os.environ.get("TVMX_TEST_TORCH"):  # only on request, since it can be several GB
    PIP_PINS.append(ROOT / "third_party" / "torch.txt")
CONDA_CLIENT = "py-rattler==0.30.0"


def activate() -> Path:
    """Install the environment if it is missing, put it first on PATH and return its prefix."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tvmx-build"
    cache.mkdir(parents=True, exist_ok=True)
    pins = b"".join(path.read_bytes() for path in (CONDA_PINS, *PIP_PINS))
    prefix = cache / hashlib.sha256(pins).hexdigest()[:12]
    with (cache / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / "complete").exists():
            _install(prefix)
            (prefix / "complete").touch()
    os.environ["PATH"] = f"{prefix / 'bin'}{os.pathsep}{os.environ['PATH']}"
    os.environ["TVMX_ENVIRONMENT"] = str(prefix)
    return prefix


def _install(prefix: Path) -> None:
    print(f"Installing Bazel, TVM and the other dependencies into {prefix}", file=sys.stderr)
    if prefix.exists():  # left by an interrupted run
        shutil.rmtree(prefix)
    with tempfile.TemporaryDirectory() as bootstrap:
        venv.create(bootstrap, with_pip=True)
        _python(Path(bootstrap), "-m", "pip", "install", "--quiet", CONDA_CLIENT)
        _python(Path(bootstrap), __file__, str(prefix))
    _python(
        prefix, "-m", "pip", "install", "--quiet", *(f"--requirement={pins}" for pins in PIP_PINS)
    )


def _python(prefix: Path, *args: str) -> None:
    command = [str(prefix / "bin" / "python"), "-I", *args]
    if subprocess.run(command, stdout=sys.stderr, check=False).returncode:
        sys.exit(f"Could not install the dependencies: `{' '.join(command)}` failed.")


async def _install_conda_packages(prefix: str) -> None:
    import rattler  # noqa: PLC0415 - only the bootstrap interpreter has it

    specs = [line for line in CONDA_PINS.read_text().splitlines() if not line.startswith("#")]
    host = rattler.VirtualPackage.detect()
    packages = await rattler.solve(["conda-forge"], specs, virtual_packages=host)
    await rattler.install(packages, target_prefix=prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(_install_conda_packages(sys.argv[1]))
