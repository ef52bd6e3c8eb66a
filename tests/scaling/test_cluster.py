"""`scheduler`, on a Dask cluster of two processes on the loopback interface."""

import os
import shutil
import signal

import h5py
import nibabel
import numpy as np
import pytest
import tifffile
from distributed import LocalCluster
from PIL import Image

import wavecnn
from wavecnn.datasets.simulation import plan_slice_runs
from wavecnn.inference.jobs import Job
from wavecnn.runtime.cluster import connect_cluster


@pytest.fixture(scope="module")
def scheduler():
    options = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": None}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        yield cluster.scheduler_address


def read_pixels(directory):
    return [(series.patient_id, series.pixels) for series in wavecnn.io.read_all(directory)]


def read_hdf5_contents(path):
    contents = {}

    def read_dataset(name, item):
        if isinstance(item, h5py.Dataset):
            contents[name] = item[()]

    with h5py.File(path) as file:
        file.visititems(read_dataset)
        return {**contents, **file.attrs}


def test_series_is_retried_when_its_worker_dies(scheduler, dicom_directory, tmp_path):
    marker_path, client_pid = tmp_path / "killed", os.getpid()

    def add_offset(series):
        def stream():
            for index, image in enumerate(series):
                if index and series.patient_id == "DOE-3" and not marker_path.exists():
                    marker_path.write_text(str(os.getpid()))
                    os.kill(os.getpid(), signal.SIGKILL if os.getpid() != client_pid else 0)
                yield image._replace(pixels=image.pixels + 7)

        return series.replace(stream=stream)

    sources = wavecnn.io.read_all(dicom_directory)
    with connect_cluster(scheduler, sources) as cluster:
        job = Job(sources, tmp_path / "out", [dicom_directory], tree=True)
        summary = job.run(add_offset, cluster=cluster)
    assert int(marker_path.read_text()) != client_pid
    assert (summary.series, summary.slices, summary.failures) == (5, 10, [])
    expected = [(series.patient_id, series.pixels + 7) for series in sources]
    np.testing.assert_equal(read_pixels(tmp_path / "out"), expected)
    assert not list(tmp_path.rglob(".wavecnn-partial*"))


def test_producer_is_retried_when_its_worker_dies(scheduler, tmp_path):
    def produce_items(value):
        yield value
        if value == 2 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os._exit(1)
        yield -value

    producers = [lambda value=value: produce_items(value) for value in (1, 2, 3)]
    with connect_cluster(scheduler, []) as cluster:
        assert list(cluster.chain_on_workers(producers, tmp_path)) == [1, -1, 2, -2, 3, -3]
    assert (tmp_path / "killed").exists()


@pytest.mark.parametrize(
    "model", ["median", pytest.param("wavelet-residual-cnn", marks=pytest.mark.slow)]
)
def test_restore_matches_the_local_run_and_resumes(model, scheduler, dicom_directory, cli):
    for name in "01":
        shutil.copytree(dicom_directory / name, f"in/{name}")
    command = ("restore", "in", "--model", model, "-o")
    cli(*command, "local")
    assert "4 slice(s) of 2 series" in cli(*command, "remote", "--scheduler", scheduler)
    np.testing.assert_equal(read_pixels("remote"), read_pixels("local"))
    assert "2 series were" in cli(*command, "remote", "--scheduler", scheduler)


@pytest.mark.slow
def test_every_format_is_restored_with_context_by_a_model_in_memory(
    scheduler, randomize_weights, tmp_path
):
    source = tmp_path / "in"
    (source / "images").mkdir(parents=True)
    volume = np.random.default_rng(0).integers(0, 255, (3, 20, 24), "u1")
    np.save(source / "a.npy", volume)
    tifffile.imwrite(source / "b.tif", volume, photometric="minisblack")
    nibabel.save(nibabel.Nifti1Image(volume.T, np.eye(4)), source / "c.nii.gz")
    with h5py.File(source / "d.h5", "w") as file:
        file["volume"] = volume
    for index, image in enumerate(volume):
        Image.fromarray(image).save(source / "images" / f"{index}.png")
    model = randomize_weights(wavecnn.models.denoise((4,), (1,)))
    model.card.context_slices = 2
    for name, address in (("local", None), ("remote", scheduler)):
        summary = wavecnn.restore_files(
            source, tmp_path / name, model, context="volume", noise_level=30, scheduler=address
        )
        assert (summary.series, summary.series_with_neighbors) == (5, {"denoise": 5})
    np.testing.assert_equal(read_pixels(tmp_path / "remote"), read_pixels(tmp_path / "local"))


def test_failure_is_isolated_and_worker_warnings_are_forwarded(scheduler, tmp_path, caplog):
    (source := tmp_path / "in").mkdir()
    np.save(source / "invalid.npy", np.full((8, 8), np.nan))
    np.save(source / "valid.npy", np.ones((8, 8), "u1"))
    sources = wavecnn.io.read_all(source)

    def overflow_uint8(series):
        return series.replace(
            stream=lambda: (image._replace(pixels=300 * image.pixels) for image in series)
        )

    with connect_cluster(scheduler, sources) as cluster:
        summary = Job(sources, tmp_path / "out", [], tree=True).run(overflow_uint8, cluster=cluster)
    assert "NaN" in str(*summary.failures)
    assert [path.name for path in tmp_path.glob("out/*.npy")] == ["valid.npy"]
    assert "64 pixel(s) were clipped" in caplog.text


@pytest.mark.parametrize(
    "command",
    [
        pytest.param(
            "simulate-sparse-view --views 12 --size 32 --photons 1e4", marks=pytest.mark.slow
        ),
        pytest.param("simulate-low-dose --views 30", marks=pytest.mark.slow),
        "simulate-noise --kind poisson --level 0.1",
    ],
)
def test_simulation_matches_the_local_run(command, scheduler, write_ct, phantoms, cli, tmp_path):
    for index, (slice_count, size) in enumerate([(40, 24), (3, 16), (27, 24)]):
        write_ct(tmp_path / "in" / str(index), phantoms(slice_count, size, index), f"DOE-{index}")
    cli(*command.split(), "in", "-o", "local.h5")
    assert "70 slice(s)" in cli(*command.split(), "in", "-o", "remote.h5", "--scheduler", scheduler)
    np.testing.assert_equal(read_hdf5_contents("remote.h5"), read_hdf5_contents("local.h5"))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in", "local.h5", "remote.h5"]


@pytest.mark.parametrize("seed", range(20))
def test_simulation_chunks_cover_each_slice_once_in_whole_batches(seed):
    rng = np.random.default_rng(seed)
    stops = np.cumsum(rng.integers(1, 20, rng.integers(1, 9)))
    series_list, batch_size = np.split(np.arange(stops[-1]), stops[:-1]), int(rng.choice([1, 4, 8]))
    chunks = list(plan_slice_runs(series_list, batch_size, per_series=True))
    chunk_indices = [np.concatenate(members)[span] for members, span, _ in chunks]
    assert np.concatenate(chunk_indices).tolist() == list(range(stops[-1]))
    expected_starts = [batch_index * batch_size for _, _, batch_index in chunks]
    assert [indices[0] for indices in chunk_indices] == expected_starts
    assert all(span.start < batch_size for _, span, _ in chunks)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["invalid://address"], "cannot reach a Dask scheduler"),
        ([""], "empty"),
        (["invalid://address", "--report", "report.html"], "--report"),
    ],
)
def test_invalid_scheduler_arguments_are_refused(
    arguments, message, dicom_directory, run_failing_command
):
    assert message in run_failing_command(
        "restore", dicom_directory, "-o", "out", "--scheduler", *arguments
    )
