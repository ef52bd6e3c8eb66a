"""The image quality measurements of one method, from its reconstructions of the test objects."""

from __future__ import annotations

import functools
import itertools
from collections import defaultdict
from typing import Any

import numpy as np

from wavecnn.evaluation.qa import lesions, observer, phantoms, spectra
from wavecnn.evaluation.qa.phantoms import PhantomLayout, ScanObject
from wavecnn.evaluation.qa.regions import Point, compute_distances, crop_roi, find_worst_patch

Measurements = dict[str, Any]
"""A JSON object of the report."""

FALSE_STRUCTURE_DIAMETER_MM = 5
MEAN_ROI_RADIUS_MM = 8
PERIPHERY_RADIUS_MM = 72
PATCH_WINDOW = (-160.0, 240.0)
"""The HU range of the worst-patch search. Without it, the edges of air and bone would dominate."""


class MethodAnalysis:
    """The analysis of one method under one condition.

    Args:
        layout: The positions of the phantoms' features.
        objects: The test objects by name.
        images: The method's `(scans, size, size)` results in HU, by object name.
        fbp: The analysis of FBP on the same scans, or None if this method is FBP.
    """

    def __init__(
        self,
        layout: PhantomLayout,
        objects: dict[str, ScanObject],
        images: dict[str, np.ndarray],
        fbp: MethodAnalysis | None = None,
    ) -> None:
        self._layout, self._objects, self._images, self._fbp = layout, objects, images, fbp or self
        self._get_clutter = functools.cache(self._compute_clutter)
        self._nps, self.noise_std = self._compute_nps()
        self._d_primes = np.array(
            [self._compute_d_prime(lesion.diameter) for lesion in phantoms.OBSERVER_LESIONS]
        )

    def measure(self) -> Measurements:
        """Return all measurements except stability, under the keys of the JSON report."""
        layout, objects = self._layout, self._objects
        mean_water, mean_inserts = (self._images[name].mean(0) for name in ("water", "inserts"))
        center_hu, *periphery_hu = (
            self._compute_roi_mean(mean_water, center)
            for center in [layout.center, *layout.get_circle_points(4, PERIPHERY_RADIUS_MM)]
        )
        peak_frequency = self._nps.find_peak_frequency()
        clinical = [scan_object for scan_object in objects.values() if scan_object.is_clinical]
        return {
            "hu_error": {
                name: self._compute_roi_mean(mean_inserts, center) - phantoms.MATERIAL_HU[name]
                for name, center in layout.insert_centers.items()
            },
            "uniformity": max(abs(hu - center_hu) for hu in periphery_hu),
            "noise": {
                "deviation": self.noise_std,
                "peak": peak_frequency,
                "peak_shift": peak_frequency - self._fbp._nps.find_peak_frequency(),
                **self._nps.to_dict(),
            },
            "transfer": {
                "low": self._measure_ttf("edges", layout.low_contrast_centers),
                "high": self._measure_ttf("inserts", [layout.insert_centers["bone"]]),
            },
            "detectability": [
                {
                    "diameter": lesion.diameter,
                    "contrast": lesion.contrast,
                    **observer.summarize_bootstrap(d_primes),
                }
                for lesion, d_primes in zip(phantoms.OBSERVER_LESIONS, self._d_primes, strict=True)
            ],
            "detectability_over_fbp": observer.summarize_bootstrap(
                (self._d_primes / self._fbp._d_primes).mean(0)
            ),
            "recovery": {
                "phantom": self._measure_recovery([objects["lesions"]]),
                "slices": self._measure_recovery(clinical),
            },
            "false_structure": {
                "phantom": self._measure_false_structure([objects["water"]]),
                "slices": self._measure_false_structure(clinical),
            },
            "worst_patches": [
                self._measure_worst_patch(scan_object)
                for scan_object in objects.values()
                if scan_object.is_displayed
            ],
        }

    def _compute_roi_mean(self, image: np.ndarray, center: Point) -> float:
        radius = MEAN_ROI_RADIUS_MM / self._layout.pixel_size
        return float(image[compute_distances(image.shape, center) < radius].mean(dtype=float))

    def _compute_nps(self) -> tuple[spectra.Spectrum, float]:
        """Use 3 x 3 overlapping regions of the water phantom, each a quarter of the matrix wide."""
        size = self._layout.size
        coordinates = [size // 2 + index * (3 * size // 16) for index in (-1, 0, 1)]
        rois = [
            crop_roi(self._images["water"], row, column, size // 4)
            for row, column in itertools.product(coordinates, repeat=2)
        ]
        return spectra.compute_nps(np.stack(rois, 1), self._layout.pixel_size)

    def _subtract_background(self, name: str) -> np.ndarray:
        """Return an object's images minus those of its background, which has the same noise."""
        images, background = self._images[name], self._objects[name].background
        assert background
        return images - self._images[background][: len(images)]

    def _measure_ttf(self, name: str, centers: list[Point]) -> Measurements:
        image = self._subtract_background(name).mean(0)
        ttf = spectra.compute_ttf(
            image, centers, phantoms.INSERT_RADIUS_MM, self._layout.pixel_size
        )
        return {
            "f50": ttf.find_cutoff_frequency(0.5),
            "f10": ttf.find_cutoff_frequency(0.1),
            **ttf.to_dict(),
        }

    def _compute_d_prime(self, diameter: float) -> np.ndarray:
        """Return d' and its bootstrap replicates for the faint lesions of `diameter` mm."""
        sites = [
            (lesion.row, lesion.column)
            for lesion in self._objects["faint lesions"].lesions
            if lesion.diameter == diameter
        ]
        roi_size = self._layout.size // 8 + 1
        present, absent = (
            np.stack([crop_roi(self._images[name], *site, roi_size) for site in sites], 1)
            for name in ("faint lesions", "water")
        )
        return observer.compute_detectability(present, absent, diameter / self._layout.pixel_size)

    def _measure_recovery(self, objects: list[ScanObject]) -> list[Measurements]:
        """Return the mean recovery, and the contrast-to-noise ratio in FBP, of each lesion type."""
        samples = defaultdict(list)
        for scan_object in objects:
            if not scan_object.lesions:
                continue
            difference = self._subtract_background(scan_object.name)
            pixel_size = scan_object.image.pixel_size
            for lesion in scan_object.lesions:
                recovery = lesions.compute_contrast_recovery(difference, lesion, pixel_size)
                clutter = self._fbp._get_clutter(scan_object.background, lesion.diameter)
                samples[lesion.diameter, lesion.contrast].append(
                    (recovery, lesion.contrast / clutter)
                )
        rows = []
        for (diameter, contrast), values in sorted(samples.items()):
            share, cnr = np.mean(values, 0).tolist()
            rows.append(
                {"diameter": diameter, "contrast": contrast, "share": share, "fbp_cnr": cnr}
            )
        return rows

    def _compute_clutter(self, name: str, diameter: float) -> float:
        """Return the RMS matched-filter response to the noise and streaks of an object, in HU."""
        responses = self._filter_errors(self._objects[name], diameter)
        return float(np.sqrt(np.square(responses).mean()))

    def _measure_false_structure(self, objects: list[ScanObject]) -> float | None:
        """Return the mean over lesion-free images of the strongest response, in HU.

        The result is None if `objects` contain no soft tissue.
        """
        responses = [
            self._filter_errors(scan_object, FALSE_STRUCTURE_DIAMETER_MM)
            for scan_object in objects
            if not scan_object.background
        ]
        maxima = [np.abs(response).max(1) for response in responses if response.size]
        return float(np.concatenate(maxima).mean()) if maxima else None

    def _filter_errors(self, scan_object: ScanObject, diameter: float) -> np.ndarray:
        """Return the `(scans, pixels)` matched-filter responses to the errors in soft tissue."""
        pixel_size, truth = scan_object.image.pixel_size, scan_object.truth
        errors = self._images[scan_object.name] - truth
        responses = lesions.compute_matched_filter_response(errors, diameter, pixel_size)
        return responses[:, lesions.find_soft_tissue(truth, pixel_size)]

    def _measure_worst_patch(self, scan_object: ScanObject) -> Measurements:
        result = self._images[scan_object.name][0].clip(*PATCH_WINDOW)
        error = (result - scan_object.truth.clip(*PATCH_WINDOW)) * ~scan_object.image.padding
        row, column, rmse = find_worst_patch(error, self._layout.patch_size)
        return {"image": scan_object.name, "row": row, "column": column, "rmse": rmse}
