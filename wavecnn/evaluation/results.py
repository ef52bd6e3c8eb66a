"""The result of `evaluate`, and its text, JSON, CSV and HTML forms."""

import csv
import io
import json
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from wavecnn.core.patient_key import KEY_FILE_VARIABLE
from wavecnn.core.units import HU_RANGE
from wavecnn.evaluation.reports.tables import format_table

ALL_PATIENTS = "all"
LABEL_COLUMN_COUNT = 3


class Row(NamedTuple):
    """Mean scores over slices. The field names are the JSON keys and CSV columns.

    Attributes:
        split: `"test"`, `"validation"`, `"training"`, or `"unknown"` if the patient hashes of the
            pair file and of a model cannot be compared.
        condition: The degradation, such as `"90 views"`.
        method: The label of a model or of external results, or `"input"`.
        patient: A hashed patient ID, or `"all"`.
        patients: The number of patients.
        slices: The number of slices.
        psnr_db: The mean PSNR, in dB.
        psnr_ci95: The half-width of its 95% confidence interval, or None for one patient.
        ssim: The mean SSIM.
        ssim_ci95: The half-width of its 95% confidence interval, or None for one patient.
        rmse: The mean RMSE, in the images' units.
        rmse_ci95: The half-width of its 95% confidence interval, or None for one patient.
    """

    split: str
    condition: str
    method: str
    patient: str
    patients: int
    slices: int
    psnr_db: float
    psnr_ci95: float | None
    ssim: float
    ssim_ci95: float | None
    rmse: float
    rmse_ci95: float | None


class Example(NamedTuple):
    """One `(H, W)` slice of a condition: its ground truth, and its result by method label."""

    title: str
    truth: np.ndarray
    results: dict[str, np.ndarray]


@dataclass
class Evaluation:
    """The scores that `wavecnn.evaluate` returns.

    Attributes:
        rows: One row for each split, condition and method, over all patients of that split.
        patient_rows: The same rows for each patient.
        examples: One slice of each condition, for the figures of `to_html`.
        window: The `(low, high)` data range of the scores.
        units: The pair file's units: `"hu"` or `"any"`.
        unrecorded_models: The labels of trained models whose cards list no training patients.
        uses_context: For the label of each model that was trained with neighboring slices, whether
            it received them.
    """

    rows: list[Row]
    patient_rows: list[Row]
    examples: list[Example]
    window: tuple[float, float]
    units: str
    unrecorded_models: list[str] = field(default_factory=list)
    uses_context: dict[str, bool] = field(default_factory=dict)

    @property
    def notes(self) -> list[str]:
        """The sentences that explain the table."""
        (low, high), unit = self.window, " HU" if self.units == "hu" else ""
        notes = [
            f"Data range: {low:g} to {high:g}{unit}, to which both images are clipped (peak "
            f"{high - low:g}). Padding outside the field of view is excluded.",
            "Means over slices, with 95% confidence intervals clustered by patient.",
        ]
        if any(row.split in ("training", "validation") for row in self.rows):
            notes.append(
                "Training and validation rows contain patients that one of the models was trained "
                "or validated on: they are not test results."
            )
        if any(row.split == "unknown" for row in self.rows):
            notes.append(
                "Cannot tell training patients from test patients in the unknown rows: the pair "
                "file and a model were hashed under different patient keys. Use one key for both "
                f"({KEY_FILE_VARIABLE})."
            )
        if self.unrecorded_models:
            notes.append(
                "Cannot tell training patients from test patients for "
                f"{', '.join(self.unrecorded_models)}: no training patients are recorded."
            )
        for label, uses_context in self.uses_context.items():
            notes.append(
                f"{label} received the neighboring slices of each volume."
                if uses_context
                else f"{label} can use neighboring slices, but received single slices."
            )
        return notes

    def format_cells(self, by_patient: bool = False) -> list[list[str]]:
        """Return the header and the formatted `rows`, or `patient_rows` if `by_patient`."""
        rmse_header, rmse_format = ("RMSE (HU)", ".1f") if self.units == "hu" else ("RMSE", ".4g")
        header = ["Split", "Condition", "Method", "Patient" if by_patient else "Patients", "Slices"]
        return [
            [*header, "PSNR (dB)", "SSIM", rmse_header],
            *(
                [
                    row.split,
                    row.condition,
                    row.method,
                    row.patient if by_patient else str(row.patients),
                    str(row.slices),
                    _format_mean(row.psnr_db, row.psnr_ci95, ".2f"),
                    _format_mean(row.ssim, row.ssim_ci95, ".4f"),
                    _format_mean(row.rmse, row.rmse_ci95, rmse_format),
                ]
                for row in (self.patient_rows if by_patient else self.rows)
            ),
        ]

    def to_text(self, by_patient: bool = False) -> str:
        """Return the aligned table and its notes, after a table of patients if `by_patient`."""
        tables = [self.format_cells(by_patient=True)] if by_patient else []
        tables.append(self.format_cells())
        blocks = [format_table(cells, LABEL_COLUMN_COUNT) for cells in tables]
        return "\n\n".join([*blocks, "\n".join(self.notes)])

    __str__ = to_text

    def to_json(self) -> str:
        """Return the units, data range, notes, `uses_context` and unrounded rows as JSON."""
        document = {
            "units": self.units,
            "data_range": self.window,
            "notes": self.notes,
            "uses_context": self.uses_context,
            "rows": [row._asdict() for row in self.rows],
            "patient_rows": [row._asdict() for row in self.patient_rows],
        }
        return json.dumps(document, indent=1)

    def to_csv(self) -> str:
        """Return `rows`, then `patient_rows`, as CSV with a header."""
        buffer = io.StringIO()
        writer = csv.writer(buffer, lineterminator="\n")
        writer.writerow([*Row._fields, "units", "range_low", "range_high"])
        for row in (*self.rows, *self.patient_rows):
            writer.writerow(map(_escape_csv_formula, (*row, self.units, *self.window)))
        return buffer.getvalue()

    def to_html(self) -> str:
        """Return a self-contained page with the tables, images, error maps and line profiles."""
        from wavecnn.evaluation import figures
        from wavecnn.evaluation.reports.pages import render_page

        is_hu = self.units == "hu"
        window = figures.SOFT_TISSUE if is_hu and self.window == HU_RANGE else self.window
        sections = (
            (title, figures.plot_error_maps(truth, results, window, "HU" if is_hu else "intensity"))
            for title, truth, results in self.examples
        )
        return render_page(
            "evaluation.html",
            "wavecnn evaluation",
            evaluation=self,
            sections=sections,
            display_window=window,
        )


def _format_mean(mean: float, half_width: float | None, format_spec: str) -> str:
    interval = "" if half_width is None else f" +/- {half_width:{format_spec}}"
    return f"{mean:{format_spec}}{interval}"


def _escape_csv_formula(cell: object) -> object:
    """Prefix a quote to text that a spreadsheet would run as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell
