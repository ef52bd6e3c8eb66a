"""Run the demo or the tests from a fresh clone, installing into `.venv` first where needed.

python3 dev.py demo [OPTIONS]
python3 dev.py test [PYTEST OPTIONS]          the tests that are not marked slow
python3 dev.py test --slow [PYTEST OPTIONS]   all tests, then the smoke tests on JAX
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = Path(os.environ.get("WAVECNN_VENV", ROOT / ".venv"))
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
PARALLEL_OPTIONS = ("--numprocesses=logical", "--maxprocesses=4", "--dist=loadfile")


def run_python(*arguments: str, **options: object) -> None:
    """Run the environment's Python, and exit with its status if it fails."""
    status = subprocess.run([PYTHON, *arguments], check=False, cwd=ROOT, **options).returncode
    if status:
        sys.exit(status)


def install_package(extras: str) -> None:
    """Install this checkout, unless that was done with the same dependencies."""
    stamp_path = VENV / f"installed{extras}"
    expected_stamp = f"{ROOT}\n{(ROOT / 'setup.cfg').read_text()}"
    if stamp_path.exists() and stamp_path.read_text() == expected_stamp:
        return
    print(f"Installing wavecnn into {VENV}; this takes a few minutes, once.", flush=True)
    venv.create(VENV, with_pip=True, symlinks=os.name != "nt")
    run_python("-m", "pip", "install", "--quiet", "--editable", f".{extras}")
    stamp_path.write_text(expected_stamp)


def run_tests(backend: str, markers: str, options: list[str]) -> None:
    environment = {**os.environ, "KERAS_BACKEND": backend}
    run_python("-m", "pytest", "-q", *PARALLEL_OPTIONS, "-m", markers, *options, env=environment)


def main() -> None:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("wavecnn needs Python 3.11 or later.")
    task, options = sys.argv[1:2], sys.argv[2:]
    if task == ["demo"]:
        install_package("")
        sys.exit(subprocess.call([PYTHON, "-m", "wavecnn", "demo", *options]))
    if task != ["test"]:
        sys.exit(__doc__)
    install_package("[test]")
    if "--slow" in options:
        options.remove("--slow")
        run_tests("tensorflow", "", options)
        run_tests("jax", "backends", options)
    else:
        run_tests("tensorflow", "not slow", options)


if __name__ == "__main__":
    main()
