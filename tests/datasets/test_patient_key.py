import os
import stat
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import wavecnn
from wavecnn import InputError
from wavecnn.core import patient_key
from wavecnn.core.card import Card
from wavecnn.core.patient_key import KEY_FILE_VARIABLE
from wavecnn.core.patients import PatientSet, hash_patient
from wavecnn.datasets import from_arrays, open_pairs
from wavecnn.evaluation.runner import _assign_splits

pytestmark = pytest.mark.usefixtures("skip_metadata_probe")

FORMAT1_DIRECTORY = Path(__file__).parents[1] / "compatibility" / "format1"
PATIENT_IDS = ["000101", "000102", "000103"]


@pytest.fixture
def use_key(tmp_path, monkeypatch):
    return lambda name: monkeypatch.setenv(KEY_FILE_VARIABLE, str(tmp_path / name))


def write_pairs(path, patient_ids=PATIENT_IDS):
    images = np.random.default_rng(0).normal(0, 50, (len(patient_ids), 16, 16))
    return from_arrays(images + 1, images, path, units="hu", patients=patient_ids)


def test_key_is_created_once_and_owner_only_under_concurrency(tmp_path):
    path, barrier = tmp_path / "new" / "patient.key", threading.Barrier(8)

    def load_key(_):
        barrier.wait()
        return patient_key._load_key.__wrapped__(path, is_default=False)

    with ThreadPoolExecutor(8) as executor:
        assert len(set(executor.map(load_key, range(8)))) == 1
    assert list(path.parent.iterdir()) == [path]
    assert os.name == "nt" or stat.S_IMODE(path.stat().st_mode) == 0o600


def test_unwritable_default_directory_gives_a_temporary_key(tmp_path, monkeypatch, caplog):
    (tmp_path / "file").touch()
    monkeypatch.delenv(KEY_FILE_VARIABLE)
    monkeypatch.setattr("click.get_app_dir", lambda name: tmp_path / "file" / name)
    assert len(patient_key.get_key()) == 32
    assert KEY_FILE_VARIABLE in caplog.text


def test_malformed_key_is_refused_and_kept(tmp_path, use_key):
    (tmp_path / "short").write_text("1234")
    use_key("short")
    with pytest.raises(InputError, match="64 hexadecimal digits"):
        hash_patient("1")
    assert (tmp_path / "short").read_text() == "1234"


def test_pair_file_holds_neither_key_nor_unkeyed_hashes(tmp_path, use_key):
    use_key("a")
    write_pairs(tmp_path / "pairs.h5")
    key = patient_key.get_key()
    unkeyed = [patient.encode() for patient in open_pairs(FORMAT1_DIRECTORY / "noise.h5").patients]
    content = (tmp_path / "pairs.h5").read_bytes()
    assert not any(secret in content for secret in (key, key.hex().encode(), *unkeyed))


def test_copied_key_gives_equal_hashes_and_another_key_does_not(tmp_path, use_key):
    use_key("a")
    expected = hash_patient("1")
    (tmp_path / "copy").write_bytes((tmp_path / "a").read_bytes())
    use_key("copy")
    assert hash_patient("1") == expected
    use_key("b")
    assert hash_patient("1")[-16:] != expected[-16:]


@pytest.mark.slow
def test_cluster_workers_need_no_key(tmp_path, use_key, dicom_directory):
    from distributed import LocalCluster

    use_key("worker")
    with LocalCluster(n_workers=1, host="127.0.0.1", dashboard_address=None) as cluster:
        use_key("client")
        address = cluster.scheduler_address
        wavecnn.simulate_noise(
            dicom_directory, tmp_path / "pairs.h5", "gaussian", 0.1, scheduler=address
        )
    expected = sorted(hash_patient(f"DOE-{index}") for index in range(5))
    assert open_pairs(tmp_path / "pairs.h5").patients == expected
    assert not (tmp_path / "worker").exists()


def test_pairs_under_another_key(tmp_path, use_key, caplog):
    use_key("a")
    foreign = write_pairs(tmp_path / "a.h5")
    use_key("b")
    local = write_pairs(tmp_path / "b.h5")
    for seed in range(5):
        assert foreign.split(seed=seed)[1][0].index == local.split(seed=seed)[1][0].index
    assert foreign.split(patients=[foreign[2].patient])[1][0].index == 2
    with pytest.raises(InputError, match="another patient key"):
        foreign.split(patients=["000101"])
    local.require_disjoint(foreign)
    assert "Cannot tell" in caplog.text
    card = Card(name="model")
    card.record_training_data(foreign.where(lambda pair: pair.index == 0))
    assert sorted(_assign_splits(foreign.patients, [card]).values()) == ["test", "test", "training"]
    assert set(_assign_splits(local.patients, [card]).values()) == {"unknown"}


def test_evaluate_reports_undecidable_and_decidable_splits(tmp_path, use_key):
    model = wavecnn.load_model(FORMAT1_DIRECTORY / "wrap.keras")
    use_key("a")
    pairs = write_pairs(tmp_path / "a.h5")
    result = wavecnn.evaluate(pairs, model)
    assert [row.split for row in result.rows[::2]] == ["test", "validation", "training"]
    assert "Cannot tell" not in result.to_text()
    use_key("b")
    result = wavecnn.evaluate(pairs, model)
    assert {row.split for row in result.rows} == {"unknown"}
    assert "different patient keys" in result.to_text()
    model.card.clear_training_history()
    assert "no training patients are recorded" in wavecnn.evaluate(pairs, model).to_json()


def test_format1_hashes_do_not_spread_to_cards_or_reports(tmp_path):
    pairs = open_pairs(FORMAT1_DIRECTORY / "noise.h5")
    card = wavecnn.presets.read_model_card(FORMAT1_DIRECTORY / "wrap.keras")
    card.record_training_data(pairs.where(lambda pair: pair.index == 2))
    assert card.training_patients == sorted(map(hash_patient, PATIENT_IDS[::2]))
    assert card.validation_patients == [hash_patient(PATIENT_IDS[1])]
    rows = wavecnn.evaluate(pairs).patient_rows
    assert {row.patient for row in rows} == set(map(hash_patient, PATIENT_IDS))
    with pytest.raises(InputError, match=r"1 patient\(s\) are in both"):
        pairs.require_disjoint(write_pairs(tmp_path / "new.h5", ["000103", "other"]))


def test_public_patients_stay_recognizable_after_fine_tuning(tmp_path, use_key, monkeypatch):
    monkeypatch.setenv(KEY_FILE_VARIABLE, "public")
    card = Card(name="model", training_patients=[hash_patient("L001")])
    use_key("a")
    card.record_training_data(write_pairs(tmp_path / "a.h5"))
    use_key("b")
    assert hash_patient("L001") in PatientSet(card.training_patients)


def test_shipped_presets_list_only_public_hashes():
    cards = map(wavecnn.presets.read_model_card, wavecnn.presets.names())
    hashes = [
        value for card in cards for value in card.training_patients + card.validation_patients
    ]
    assert hashes
    assert all(value.startswith("public-") for value in hashes)
    assert PatientSet(hashes).is_comparable(hash_patient("1"))
