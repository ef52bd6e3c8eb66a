"""The projector, FBP and their layers, against ASTRA and analytic phantoms."""

import keras
import numpy as np
import pytest

from wavecnn import InputError
from wavecnn.recon import (
    FBP,
    MU_WATER,
    Backproject,
    FanGeometry,
    ParallelGeometry,
    Project,
    Projector,
    add_photon_noise,
    to_hu,
)
from wavecnn.recon.filters import WINDOWS
from wavecnn.recon.phantoms import Ellipse, draw_ellipses, project_ellipses
from wavecnn.recon.projector import choose_engine
from wavecnn.recon.projectors import distance_driven

ELLIPSES = [Ellipse(0.02, 45, 30, 8, -5, 25), Ellipse(0.01, 6, 12, -15, 4, -40)]
SHORT_SCAN = np.arange(300, 70, -1.5)
RNG = np.random.default_rng(0)


def create_fan_geometry(magnification=2, **fields):
    distances = {"source_to_axis": 200, "source_to_detector": 200 * magnification}
    return FanGeometry(**{"size": 96, "angles": 200, "pixel_size": 1.4, **distances, **fields})


PARALLEL_GEOMETRIES = {
    "even": ParallelGeometry(size=96, angles=120, pixel_size=1.4),
    "odd": ParallelGeometry(
        size=95, angles=RNG.uniform(-90, 400, 150), pixel_size=1.4, pitch=0.9, center=100.2
    ),
}
FAN_GEOMETRIES = {
    "flat": create_fan_geometry(),
    "curved": create_fan_geometry(1.2, detector="curved", bins=180, center=93.3),
}
GEOMETRIES = {**PARALLEL_GEOMETRIES, **FAN_GEOMETRIES}


def compute_relative_error(actual, expected):
    return np.abs(actual - expected).max() / np.abs(expected).max()


@pytest.mark.parametrize("name", [pytest.param("even", marks=pytest.mark.backends), "odd"])
def test_keras_equals_astra(name):
    pytest.importorskip("astra")
    projector, reference = (
        Projector(PARALLEL_GEOMETRIES[name], engine) for engine in ("keras", "astra")
    )
    images = (
        draw_ellipses(ELLIPSES, projector.geometry)
        + RNG.random((2, 1, projector.geometry.size)) / 200
    )
    sinograms = reference.project(images)
    assert compute_relative_error(projector.project(images), sinograms) < 2e-4
    assert (
        compute_relative_error(projector.backproject(sinograms), reference.backproject(sinograms))
        < 2e-4
    )
    for filter in WINDOWS:
        assert (
            compute_relative_error(
                projector.fbp(sinograms, filter), reference.fbp(sinograms, filter)
            )
            < 2e-4
        )


@pytest.mark.parametrize("method", ["strip_fanflat", "line_fanflat"])
def test_flat_fan_agrees_with_astra(method):
    astra = pytest.importorskip("astra")
    geometry = FAN_GEOMETRIES["flat"]
    lengths = np.array([geometry.pitch, 200, 200]) / geometry.pixel_size
    angles = np.radians(geometry.angles)
    rays = astra.create_proj_geom("fanflat", lengths[0], geometry.bins, angles, *lengths[1:])
    operator = astra.OpTomo(astra.create_projector(method, rays, astra.create_vol_geom(96, 96)))
    image = draw_ellipses(ELLIPSES, geometry)
    expected = operator.FP(image) * geometry.pixel_size
    error = Projector(geometry).project(image) - expected
    assert np.linalg.norm(error) < 0.01 * np.linalg.norm(expected)


@pytest.mark.parametrize(
    "name", ["even", "odd", "flat", pytest.param("curved", marks=pytest.mark.backends)]
)
def test_analytic_ellipses_and_the_adjoint_identity(name):
    projector = Projector(GEOMETRIES[name], "keras")
    image, expected = (
        draw_ellipses(ELLIPSES, GEOMETRIES[name]),
        project_ellipses(ELLIPSES, GEOMETRIES[name]),
    )
    assert np.linalg.norm(projector.project(image) - expected) < 0.01 * np.linalg.norm(expected)
    x, y = RNG.standard_normal(image.shape), RNG.standard_normal(expected.shape)
    forward = projector.project(x)
    mismatch = np.vdot(forward, y) - np.vdot(x, projector.backproject(y))
    assert abs(mismatch) < 1e-6 * np.linalg.norm(forward) * np.linalg.norm(y)


def test_loop_unrolling_does_not_change_the_result(monkeypatch):
    geometry = ParallelGeometry(size=13, angles=21)
    x, y = RNG.random((2, 13, 13), "f"), RNG.random((2, *geometry.sinogram_shape), "f")
    projector = distance_driven.DistanceDrivenOperator(geometry)
    expected = np.asarray(projector.project(x)), np.asarray(projector.backproject(y))
    monkeypatch.setattr(distance_driven, "MIN_UNROLLED_WORKLOAD", 0)
    assert compute_relative_error(np.asarray(projector.project(x)), expected[0]) < 1e-6
    assert compute_relative_error(np.asarray(projector.backproject(y)), expected[1]) < 1e-6


@pytest.mark.parametrize("seed", [0, 1, 3])
def test_every_view_conserves_mass(seed):
    rng = np.random.default_rng(seed)
    size, pitch = int(rng.integers(1, 24)), rng.uniform(0.3, 3)
    geometry = ParallelGeometry(size=size, angles=rng.uniform(0, 360, 1 + 3 * seed), pitch=pitch)
    image = rng.random((size, size))
    masses = Projector(geometry, "keras").project(image).sum(1) * pitch
    np.testing.assert_allclose(masses, image.sum(), rtol=1e-4)


def compute_water_error(geometry, engine, filter="ram-lak"):
    sinogram = project_ellipses([Ellipse(MU_WATER, 50, 50, 6, -4)], geometry)
    hu = to_hu(Projector(geometry, engine).fbp(sinogram, filter))
    mask = draw_ellipses([Ellipse(1, 42, 42, 6, -4)], geometry) > 0
    return max(abs(hu[mask].mean()), hu[mask].std())


@pytest.mark.parametrize("filter", WINDOWS)
@pytest.mark.parametrize("engine", ["keras", "astra"])
def test_water_is_zero_hu(engine, filter):
    pytest.importorskip(engine)
    assert compute_water_error(PARALLEL_GEOMETRIES["even"], engine, filter) < 2


@pytest.mark.parametrize(
    ("detector", "magnification", "angles"),
    [("flat", 2, 200), ("curved", 2, 200), ("flat", 1.2, SHORT_SCAN), ("curved", 1.2, SHORT_SCAN)],
)
def test_water_is_zero_hu_in_a_fan(detector, magnification, angles):
    assert (
        compute_water_error(
            create_fan_geometry(magnification, detector=detector, angles=angles), "keras"
        )
        < 2
    )


@pytest.mark.parametrize(
    "angles", [np.linspace(0, 180, 91), np.arange(0, 360, 2), np.arange(0, 270, 2)]
)
def test_redundant_rays_are_weighted_once(angles):
    assert compute_water_error(PARALLEL_GEOMETRIES["even"].replace(angles=angles), "auto") < 2


@pytest.mark.parametrize("jit", [pytest.param(True, marks=pytest.mark.backends), False])
def test_layer_gradient_is_the_adjoint(jit):
    geometry = create_fan_geometry(size=12, angles=6, detector="curved")
    x, y = RNG.random((2, 12, 12, 1), "f"), RNG.random((2, *geometry.sinogram_shape, 1), "f")
    project, fbp = Project(geometry, jit), FBP(geometry, "hann", jit=jit)
    assert (
        compute_relative_error(
            compute_gradient(project, x, y), np.asarray(Backproject(geometry, jit)(y))
        )
        < 1e-5
    )
    assert np.vdot(compute_gradient(fbp, y, x), y) == pytest.approx(np.vdot(x, fbp(y)), rel=1e-4)


def compute_gradient(layer, x, upstream):
    if keras.backend.backend() == "jax":
        import jax

        return np.asarray(jax.grad(lambda value: (layer(value) * upstream).sum())(x))
    import tensorflow as tf

    variable = tf.Variable(x)
    with tf.GradientTape() as tape:
        total = tf.reduce_sum(layer(variable) * upstream)
    return tf.convert_to_tensor(tape.gradient(total, variable)).numpy()


def test_layers_are_saved_with_their_geometry(tmp_path):
    geometry = ParallelGeometry(size=12, angles=6)
    model = keras.Sequential([keras.Input((12, 12, 1)), Project(geometry), FBP(geometry, "cosine")])
    model.save(tmp_path / "model.keras")
    x = RNG.random((2, 12, 12, 1), "f")
    np.testing.assert_array_equal(keras.saving.load_model(tmp_path / "model.keras")(x), model(x))


def test_photon_noise_has_poisson_variance():
    noisy = add_photon_noise(np.full(200_000, 2.0), 1e5, 0)
    assert noisy.mean() == pytest.approx(2, abs=1e-3)
    assert noisy.var() == pytest.approx(np.exp(2) / 1e5, rel=0.02)
    assert np.isfinite(add_photon_noise(np.full(9, 50.0), 100, 0)).all()


def test_auto_selects_astra_only_for_small_parallel_workloads():
    pytest.importorskip("astra")
    geometry = ParallelGeometry(size=512, angles=180)
    assert [choose_engine("auto", [geometry], count) for count in (2, 200)] == ["astra", "keras"]
    assert choose_engine("auto", [create_fan_geometry()], 1) == "keras"


def test_shape_error_names_both_shapes():
    with pytest.raises(InputError, match=r"\(120, 138\).*\(138, 120\)"):
        Projector(PARALLEL_GEOMETRIES["even"]).fbp(np.zeros((138, 120)))
    with pytest.raises(ValueError, match=r"\(120, 138, 1\).*\(1, 120, 138\)"):
        FBP(PARALLEL_GEOMETRIES["even"])(np.zeros((1, 120, 138), "f"))


def test_truncated_fbp_is_equal_for_arrays_and_tensors():
    geometry = ParallelGeometry(size=24, angles=20, bins=24, center=12.3, pixel_size=2)
    sinograms = project_ellipses(ELLIPSES, geometry)[None]
    expected = Projector(geometry).fbp(sinograms, truncated=True)
    actual = np.asarray(FBP(geometry, truncated=True)(sinograms[..., None]))[..., 0]
    assert compute_relative_error(actual, expected) < 2e-4
    assert compute_relative_error(Projector(geometry).fbp(sinograms), expected) > 0.5
