"""Geometries, their registry and their files."""

import json
from dataclasses import dataclass

import numpy as np
import pytest

from wavecnn import InputError
from wavecnn.recon import Projector
from wavecnn.recon.geometry import (
    FanGeometry,
    Geometry,
    ParallelGeometry,
    base,
    register_geometry,
    select_view_indices,
)
from wavecnn.recon.geometry_file import read_angles, read_geometry
from wavecnn.recon.phantoms import Ellipse, project_ellipses

FAN_FIELDS = {"size": 64, "angles": 8, "source_to_axis": 200, "source_to_detector": 300}


def test_parallel_defaults_span_the_diagonal_and_180_degrees():
    geometry = ParallelGeometry(size=256, angles=4)
    assert (geometry.angles, geometry.bins, geometry.center) == ((0, 45, 90, 135), 368, 183.5)
    assert geometry[::2] == ParallelGeometry(size=256, angles=2)


@pytest.mark.parametrize("detector", ["flat", "curved"])
def test_fan_spans_the_diagonal_and_round_trips_through_json(detector):
    geometry = FanGeometry(**FAN_FIELDS, detector=detector)
    assert geometry.compute_axis_distances(np.array(geometry.bins - 0.5)) >= 64 / 2**0.5
    assert Geometry.from_dict(json.loads(json.dumps(geometry.to_dict()))) == geometry


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"kind": "cone"}, "cone-beam and helical.*Received: kind='cone'"),
        ({"kind": ["fan"]}, "`kind` must be"),
        ({"size": 0}, "`size` must be.*Received: size=0"),
        ({"size": 10**6}, "`size` must be"),
        ({"pixel_size": float("nan")}, "`pixel_size` must be"),
        ({"angles": ["a"]}, "`angles` must be"),
        ({"center": 999}, "`center` must lie"),
        ({"source_to_axis": 40}, "outside the image"),
        ({"source_to_detector": 100}, "at least 200"),
        ({"pich": 1}, "no field 'pich'"),
    ],
)
def test_invalid_fields_are_rejected(changes, message):
    with pytest.raises(InputError, match=message):
        Geometry.from_dict({"kind": "fan", **FAN_FIELDS, **changes})


def test_a_registered_geometry_is_read_and_reconstructed(monkeypatch, tmp_path):
    monkeypatch.setattr(base, "_GEOMETRY_CLASSES", dict(base._GEOMETRY_CLASSES))

    @register_geometry
    @dataclass(frozen=True, kw_only=True, repr=False)
    class WeightedGeometry(ParallelGeometry):
        kind = "weighted"
        gain: float = 1

        def compute_ray_weights(self):
            return self.gain * super().compute_ray_weights()

    path = tmp_path / "geometry.json"
    path.write_text(json.dumps({"kind": "weighted", "size": 32, "angles": 40, "gain": 3}))
    geometry = read_geometry(path)
    image = Projector(geometry).fbp(project_ellipses([Ellipse(1, 12, 12)], geometry))
    assert image[16, 16] == pytest.approx(3, rel=0.01)


def test_selected_views_have_a_constant_stride_if_possible():
    assert list(select_view_indices(181, 46)) == list(range(0, 181, 4))
    assert set(np.diff(select_view_indices(100, 40))) == {2, 3}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_image_grid_is_derived_from_the_detector(tmp_path, encoding):
    fields = {"kind": "fan", **FAN_FIELDS, "size": None, "bins": 100.0, "pitch": 0.75}
    (tmp_path / "geometry.json").write_text(json.dumps(fields), encoding)
    geometry = read_geometry(tmp_path / "geometry.json")
    assert (geometry.pixel_size, geometry.size) == (0.5, 100)


def test_angle_files_may_have_headers_comments_and_mixed_separators(tmp_path):
    path = tmp_path / "angles.txt"
    path.write_bytes(b'\xef\xbb\xbfAngle 1\r\n# degrees\r\n0, 1.5;"3e0"\r\n\r\n4.5\t\r\n')
    assert list(read_angles(path)) == [0, 1.5, 3, 4.5]
