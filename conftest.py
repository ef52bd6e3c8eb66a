"""Settings for the tests and for the examples in docstrings."""

import gc
import os
from pathlib import Path

import pytest

# Neither a test nor its subprocesses may read or create the user's key.
os.environ["WAVECNN_PATIENT_KEY_FILE"] = str(Path(__file__).absolute().parent / "tests/patient.key")
gc.set_threshold(200_000)  # as in the CLI: tracing graphs creates millions of objects


@pytest.fixture(autouse=True)
def run_doctests_in_temporary_directory(request):
    if isinstance(request.node, pytest.DoctestItem):
        request.getfixturevalue("monkeypatch").chdir(request.getfixturevalue("tmp_path"))
