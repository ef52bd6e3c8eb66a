"""The result of `qa`, and the flags that it raises."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, TypedDict

import numpy as np

from wavecnn.core.version import VERSION
from wavecnn.evaluation.qa.measurements import Measurements
from wavecnn.evaluation.qa.phantoms import PhantomLayout

FBP_LABEL = "fbp"
MAX_SHIFT_HU = 3
MIN_DETECTABILITY_RATIO = 0.9
MIN_F50_RATIO = 0.75
MIN_VISIBLE_CNR = 5
"""The Rose criterion: the contrast-to-noise ratio above which a lesion is reliably visible."""
MIN_CONTRAST_RECOVERY = 0.5


class Settings(TypedDict):
    """The parameters of a `qa` run.

    Attributes:
        size: The matrix size.
        pixel_size: Of the phantoms, in mm.
        scans: The number of repeated scans of the water phantom.
        seed: Of the noise and of the lesions' positions.
        slices: The number of clinical slices.
        change_hu: The RMS of the adversarial perturbation, in HU.
        ascent_steps: The number of gradient ascent steps that computed it.
        context: `"volume"` if the tested model received neighboring slices, else `"none"`.
    """

    size: int
    pixel_size: float
    scans: int
    seed: int
    slices: int
    change_hu: float
    ascent_steps: int
    context: Literal["volume", "none"]


@dataclass
class ConditionResult:
    """The results at one view count and dose.

    Attributes:
        views: The number of views.
        photons: The incident photons for each detector bin and view.
        methods: The measurements by method label. FBP is first, and the tested model last.
        images: The `(size, size)` images in HU whose worst patches are reported, under `"truth"`
            and under each method label.
    """

    views: int
    photons: float
    methods: dict[str, Measurements]
    images: dict[str, list[np.ndarray]]

    @property
    def label(self) -> str:
        return f"{self.views} views, {self.photons:,.0f} photons"


@dataclass
class QAReport:
    """The measurements that `wavecnn.qa` returns.

    Attributes:
        model: The label of the tested model.
        weights: The digest of its weights, as `restore` records it in derived DICOM files.
        settings: The parameters of the run.
        conditions: One result for each combination of view count and dose.
        uses_sample_slice: Whether the clinical slice is the bundled one, which needs a credit.
    """

    model: str
    weights: str
    settings: Settings
    conditions: list[ConditionResult]
    uses_sample_slice: bool

    @property
    def flags(self) -> list[dict[str, str]]:
        """The failed checks, each with a `condition`, a `kind` and a `text`.

        The kinds are `"shift"`, `"detectability"`, `"blur"` and `"erasure"`.
        """
        return [
            {"condition": condition.label, "kind": kind, "text": text}
            for condition in self.conditions
            for kind, text in _find_flags(
                condition.methods[self.model], condition.methods[FBP_LABEL]
            )
        ]

    @property
    def context_note(self) -> str:
        """A statement of which methods received neighboring slices."""
        labels = [
            label
            for label, measurements in self.conditions[0].methods.items()
            if measurements["context_slices"]
        ]
        if not labels:
            return "Context: none. All methods received single slices."
        return (
            f"Context: {self.settings['context']}. {' and '.join(labels)} received neighboring "
            "slices with independent noise, and the other methods single slices. Objects and "
            "lesions extend unchanged along the rotation axis, which is the most favorable case."
        )

    def to_dict(self) -> dict[str, Any]:
        """Return every value that `to_text` and `to_html` show, unrounded, with the curves."""
        return {
            "wavecnn": VERSION,
            "model": self.model,
            "weights": self.weights,
            "settings": self.settings,
            "flags": self.flags,
            "conditions": [
                {"views": result.views, "photons": result.photons, "methods": result.methods}
                for result in self.conditions
            ],
        }

    def to_json(self) -> str:
        """Return `to_dict` as JSON."""
        return json.dumps(self.to_dict(), indent=1, allow_nan=False)

    def to_text(self) -> str:
        """Return the summary table, the context mode and the flags."""
        from wavecnn.evaluation.qa import tables

        flags = [f"Flag, {flag['condition']}: {flag['text']}" for flag in self.flags]
        summary = tables.format_summary_table(self.conditions)
        return "\n".join([summary, self.context_note, *(flags or ["No flags."])])

    def to_html(self) -> str:
        """Return a self-contained page with all tables, curves and worst patches."""
        from wavecnn.evaluation.qa import plots, tables
        from wavecnn.evaluation.reports.pages import render_page

        return render_page(
            "qa.html",
            f"wavecnn QA: {self.model}",
            report=self,
            tables=tables,
            plots=plots,
            patch_size=PhantomLayout(self.settings["size"]).patch_size,
        )


def _find_flags(model: Measurements, fbp: Measurements) -> Iterator[tuple[str, str]]:
    """Yield the kind and the text of each check that `model` fails."""
    for material in ("water", "soft tissue"):
        if abs(error := model["hu_error"][material]) >= MAX_SHIFT_HU:
            yield "shift", f"The CT number of {material} is off by {error:+.1f} HU."
    if (ratio := model["detectability_over_fbp"]["value"]) < MIN_DETECTABILITY_RATIO:
        yield "detectability", f"The detectability index d' is only {ratio:.0%} of FBP's."
    f50, fbp_f50 = (method["transfer"]["high"]["f50"] for method in (model, fbp))
    if f50 and fbp_f50 and f50 < MIN_F50_RATIO * fbp_f50:
        yield "blur", f"f50 at high contrast is {f50:.2f} cycles/mm, and FBP's is {fbp_f50:.2f}."
    for background, rows in model["recovery"].items():
        losses = "; ".join(
            f"{row['diameter']:g} mm at {row['contrast']:g} HU retains {row['share']:.0%}"
            for row in rows
            if row["fbp_cnr"] >= MIN_VISIBLE_CNR and row["share"] < MIN_CONTRAST_RECOVERY
        )
        if losses:
            yield "erasure", f"In the {background}, lesions visible in FBP lose contrast: {losses}."
