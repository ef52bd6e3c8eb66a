import pytest

from wavecnn.datasets import open_pairs


@pytest.fixture(scope="session")
def sparse_view_pairs(pair_file):
    """`pair_file`, opened once: five patients of two 64 x 64 slices, at 20 and 30 views."""
    with open_pairs(pair_file) as pairs:
        yield pairs


@pytest.fixture
def skip_metadata_probe(monkeypatch):
    """Open intact pair files without the subprocess that guards against corrupt metadata."""
    monkeypatch.setattr("wavecnn.datasets.pair_file.check_metadata", lambda path, format: None)


@pytest.fixture
def small_online_degradation(monkeypatch):
    """Degrade fewer images ahead, and scan them with fewer views."""
    monkeypatch.setattr("wavecnn.datasets.online_degradation.SHUFFLE_BUFFER_CHUNKS", 1)
    monkeypatch.setattr("wavecnn.degradations.low_dose.ONLINE_VIEW_COUNT", 48)
