"""The test objects of `qa`, phantoms and clinical slices, and their simulated scans."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from wavecnn.datasets.sparse_view import simulate_scan
from wavecnn.degradations.resample import downsample_2x
from wavecnn.degradations.sparse_view import OversampledSlice
from wavecnn.evaluation.qa.lesions import Lesion, find_soft_tissue, insert_lesions, place_lesions
from wavecnn.evaluation.qa.regions import Point
from wavecnn.recon.geometry import ParallelGeometry
from wavecnn.recon.noise import add_photon_noise
from wavecnn.recon.phantoms import Ellipse, draw_ellipses

FIELD_OF_VIEW_MM = 204.8
WATER_RADIUS_MM, INSERT_RADIUS_MM = 95.0, 12.5
LESION_SPACING_MM, LESION_AREA_RADIUS_MM = 22.4, 76.0
MATERIAL_HU = {"air": -1000.0, "fat": -100.0, "water": 0.0, "soft tissue": 50.0, "bone": 900.0}
LOW_CONTRAST_HU = 30.0
OBSERVER_LESIONS = [Lesion(3, 14), Lesion(5, 7), Lesion(10, 3)]
"""The lesions for the model observer, which have similar detectability in FBP."""
RECOVERY_LESIONS = list(itertools.starmap(Lesion, itertools.product((3, 5, 10), (10, 30, 100))))
"""The lesions for contrast recovery."""
CLINICAL_SCAN_COUNT = 2


class PhantomLayout(NamedTuple):
    """The positions of the phantoms' features, in pixels, at the matrix size `size`."""

    size: int

    @property
    def pixel_size(self) -> float:
        """In mm."""
        return FIELD_OF_VIEW_MM / self.size

    @property
    def center(self) -> Point:
        return ((self.size - 1) / 2,) * 2

    @property
    def patch_size(self) -> int:
        """The side length of the patches that are searched for the highest RMSE."""
        return self.size // 8

    @property
    def insert_centers(self) -> dict[str, Point]:
        """By material."""
        return dict(zip(MATERIAL_HU, self.get_circle_points(len(MATERIAL_HU), 55), strict=True))

    @property
    def low_contrast_centers(self) -> list[Point]:
        return self.get_circle_points(8, 58)

    def get_circle_points(self, count: int, radius_mm: float) -> list[Point]:
        """Return evenly spaced points around the center, rotated off the pixel grid's axes."""
        angles = 2 * np.pi * np.arange(count) / count + 0.2
        offsets = radius_mm / self.pixel_size * np.array([np.sin(angles), np.cos(angles)]).T
        return [(row, column) for row, column in (self.center + offsets).tolist()]

    def arrange_lesions(self, lesions: list[Lesion]) -> list[Lesion]:
        """Repeat `lesions` over a square lattice within the water."""
        spacing = round(LESION_SPACING_MM / self.pixel_size)
        coordinates = [self.size // 2 + index * spacing for index in range(-3, 4)]
        sites = [
            site
            for site in itertools.product(coordinates, repeat=2)
            if math.dist(site, self.center) * self.pixel_size < LESION_AREA_RADIUS_MM
        ]
        return [
            lesion._replace(row=row, column=column)
            for lesion, (row, column) in zip(itertools.cycle(lesions), sites)
        ]


class ScanObject(NamedTuple):
    """An object that is scanned repeatedly.

    Attributes:
        name: Its label in reports.
        image: The object, in HU.
        scan_count: The number of repeated scans.
        background: The name of the same object without inserts or lesions. Both share their noise
            realizations, which then cancel in the difference of their results.
        lesions: The lesions that `image` contains.
        is_clinical: Whether it is a patient's slice rather than a phantom.
        is_displayed: Whether its worst patch is reported.
    """

    name: str
    image: OversampledSlice
    scan_count: int
    background: str | None = None
    lesions: Sequence[Lesion] = ()
    is_clinical: bool = False
    is_displayed: bool = False

    @property
    def truth(self) -> np.ndarray:
        """The `(size, size)` ground truth, in HU."""
        return downsample_2x(self.image.fine)

    def add_lesions(
        self, name: str, lesions: list[Lesion], scan_count: int, is_displayed: bool
    ) -> "ScanObject":
        """Return a copy with `lesions`, which has this object as its background."""
        pixels = insert_lesions(self.image.fine, lesions, self.image.pixel_size)
        image = self.image._replace(fine=pixels)
        return ScanObject(
            name, image, scan_count, self.name, lesions, self.is_clinical, is_displayed
        )


def create_scan_objects(
    layout: PhantomLayout,
    clinical_slices: Sequence[OversampledSlice],
    scan_count: int,
    rng: np.random.Generator,
) -> dict[str, ScanObject]:
    """Create the phantoms, and copies of the clinical slices with lesions.

    Args:
        layout: The matrix size.
        clinical_slices: At least one slice, at that matrix size.
        scan_count: The number of scans of the water phantom, with and without faint lesions.
            Objects whose noise cancels against their background get a quarter of it.
        rng: Draws the positions of the lesions in the clinical slices.

    Returns:
        The objects by name. Each one follows its background.
    """
    reduced_count = math.ceil(scan_count / 4)
    inserts = [(MATERIAL_HU[name], center) for name, center in layout.insert_centers.items()]
    disks = [(LOW_CONTRAST_HU, center) for center in layout.low_contrast_centers]
    water = ScanObject("water", _draw_phantom(layout, []), scan_count)
    insert_phantom = _draw_phantom(layout, inserts)
    objects = [
        water,
        ScanObject("inserts", insert_phantom, reduced_count, water.name, is_displayed=True),
        ScanObject("edges", _draw_phantom(layout, disks), reduced_count, water.name),
        water.add_lesions(
            "faint lesions", layout.arrange_lesions(OBSERVER_LESIONS), scan_count, False
        ),
        water.add_lesions("lesions", layout.arrange_lesions(RECOVERY_LESIONS), reduced_count, True),
    ]
    copy_count = math.ceil(reduced_count / CLINICAL_SCAN_COUNT / len(clinical_slices))
    for index, image in enumerate(clinical_slices):
        background = ScanObject(f"slice {index + 1}", image, CLINICAL_SCAN_COUNT, is_clinical=True)
        objects.append(background)
        mask = find_soft_tissue(background.truth, image.pixel_size)
        for copy_index in range(copy_count):
            name = f"{background.name}, lesions {copy_index + 1}"
            lesions = place_lesions(2 * RECOVERY_LESIONS, mask, image.pixel_size, rng)
            objects.append(
                background.add_lesions(name, lesions, CLINICAL_SCAN_COUNT, copy_index == 0)
            )
    return {scan_object.name: scan_object for scan_object in objects}


def simulate_repeated_scans(
    objects: dict[str, ScanObject],
    geometry: ParallelGeometry,
    photons: float,
    context_slices: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Project each object, and add photon noise to each of its scans.

    Args:
        objects: From `create_scan_objects`.
        geometry: The scan.
        photons: The incident photons for each detector bin and view.
        context_slices: The number of slices to scan on each side of the center slice. Objects
            extend unchanged along the rotation axis, and each slice has independent noise.
        rng: Draws the noise. That of the center slice does not depend on `context_slices`.

    Returns:
        `(scans, 2 * context_slices + 1, views, bins)` line integrals: all scans of the first
        object, then of the second, and so on. They are rescaled from the object's pixel size to
        that of `geometry`.
    """
    images = [scan_object.image for scan_object in objects.values()]
    (noise_free,) = simulate_scan(images, [geometry], engine="keras")
    projections = dict(zip(objects, noise_free.sinogram, strict=True))

    def scan_slice() -> Iterator[np.ndarray]:
        background_noise: dict[str, np.ndarray] = {}
        for name, scan_object in objects.items():
            if background := scan_object.background:
                # The standard deviation of a line integral p is proportional to exp(p / 2).
                noise_ratio = np.exp((projections[name] - projections[background]) / 2)
                noise = background_noise[background][: scan_object.scan_count] * noise_ratio
            else:
                repeats = np.repeat(projections[name][None], scan_object.scan_count, 0)
                noise = background_noise[name] = add_photon_noise(repeats, photons, rng) - repeats
            scale = np.float32(geometry.pixel_size / scan_object.image.pixel_size)
            yield (projections[name] + noise) * scale

    scan_count = sum(scan_object.scan_count for scan_object in objects.values())
    sinograms = np.empty((scan_count, 2 * context_slices + 1, *geometry.sinogram_shape), np.float32)
    for offset in sorted(range(-context_slices, context_slices + 1), key=abs):
        np.concatenate(list(scan_slice()), out=sinograms[:, context_slices + offset])
    return sinograms


def _draw_phantom(layout: PhantomLayout, disks: list[tuple[float, Point]]) -> OversampledSlice:
    """Return the water cylinder with a disk for each `(HU, center)` in `disks`."""
    size, pixel_size = layout.size, layout.pixel_size
    ellipses = [Ellipse(1000, WATER_RADIUS_MM, WATER_RADIUS_MM)]
    for hu, (row, column) in disks:
        x, y = (column - layout.center[1]) * pixel_size, (layout.center[0] - row) * pixel_size
        ellipses.append(Ellipse(hu, INSERT_RADIUS_MM, INSERT_RADIUS_MM, x, y))
    grid = ParallelGeometry(size=2 * size, angles=1, pixel_size=pixel_size / 2)
    padding = np.zeros((size, size), bool)
    return OversampledSlice(draw_ellipses(ellipses, grid) - 1000, padding, pixel_size, "")
