"""The tables of `qa`. Each formatter maps one method's measurements to cells by column header."""

from collections.abc import Callable

from wavecnn.evaluation.qa.measurements import Measurements
from wavecnn.evaluation.qa.phantoms import MATERIAL_HU
from wavecnn.evaluation.qa.results import ConditionResult
from wavecnn.evaluation.reports.tables import format_table

Cells = dict[str, str]
Formatter = Callable[[Measurements], Cells]


def format_cells(conditions: list[ConditionResult], formatter: Formatter) -> list[list[str]]:
    """Return the header, then one row for each condition and method."""
    rows = [
        {"Condition": condition.label, "Method": label, **formatter(measurements)}
        for condition in conditions
        for label, measurements in condition.methods.items()
    ]
    return [list(rows[0]), *(list(row.values()) for row in rows)]


def format_summary_table(conditions: list[ConditionResult]) -> str:
    """Return the summary as aligned text, with a legend."""
    legend = (
        "SD: standard deviation. f50: where the task transfer function falls to 50%, at low and "
        "high contrast.\nRecovery: of the contrast of a 5 mm, 30 HU lesion. Gain: of an "
        "adversarial perturbation (*: computed for another method)."
    )
    return f"{format_table(format_cells(conditions, format_summary), 2)}\n{legend}"


def format_summary(measurements: Measurements) -> Cells:
    errors, ttfs = measurements["hu_error"], measurements["transfer"].values()
    return {
        "Water, tissue error (HU)": f"{errors['water']:+z.1f}, {errors['soft tissue']:+z.1f}",
        "Noise SD (HU)": f"{measurements['noise']['deviation']:.1f}",
        "f50 low, high (cycles/mm)": ", ".join(_format_optional(ttf["f50"], ".2f") for ttf in ttfs),
        "d' relative to FBP": _format_interval(measurements["detectability_over_fbp"]),
        "Recovery, 5 mm, 30 HU": format_phantom_recovery(measurements)["5 mm, 30 HU"],
        "Gain": format_stability(measurements)["Gain"],
    }


def format_accuracy(measurements: Measurements) -> Cells:
    errors = {
        f"{material.capitalize()} ({MATERIAL_HU[material]:g} HU)": f"{error:+z.1f}"
        for material, error in measurements["hu_error"].items()
    }
    return {**errors, "Uniformity (HU)": f"{measurements['uniformity']:.1f}"}


def format_noise(measurements: Measurements) -> Cells:
    noise = measurements["noise"]
    return {
        "Standard deviation (HU)": f"{noise['deviation']:.1f}",
        "Peak frequency (cycles/mm)": f"{noise['peak']:.3f}",
        "Peak shift from FBP (cycles/mm)": f"{noise['peak_shift']:+z.3f}",
    }


def format_resolution(measurements: Measurements) -> Cells:
    return {
        f"{cutoff}, {contrast} contrast (cycles/mm)": _format_optional(ttf[cutoff], ".2f")
        for contrast, ttf in measurements["transfer"].items()
        for cutoff in ("f50", "f10")
    }


def format_detectability(measurements: Measurements) -> Cells:
    cells = {_format_lesion(row): _format_interval(row) for row in measurements["detectability"]}
    return {**cells, "Mean ratio to FBP": _format_interval(measurements["detectability_over_fbp"])}


def format_phantom_recovery(measurements: Measurements) -> Cells:
    return _format_recovery(measurements["recovery"]["phantom"])


def format_slice_recovery(measurements: Measurements) -> Cells:
    return _format_recovery(measurements["recovery"]["slices"])


def format_false_structure(measurements: Measurements) -> Cells:
    return {
        f"{background.capitalize()} (HU)": _format_optional(contrast, ".1f")
        for background, contrast in measurements["false_structure"].items()
    }


def format_worst_patches(measurements: Measurements) -> Cells:
    patches = measurements["worst_patches"]
    return {patch["image"].capitalize(): f"{patch['rmse']:.1f}" for patch in patches}


def format_stability(measurements: Measurements) -> Cells:
    stability = measurements["stability"]
    return {
        "Gain": f"{stability['gain']:.1f}" + ("" if stability["own_ascent"] else "*"),
        "Largest pixel change (HU)": f"{stability['largest_change']:.1f}",
    }


def _format_recovery(rows: list[Measurements]) -> Cells:
    return {_format_lesion(row): f"{row['share']:z.0%}" for row in rows}


def _format_lesion(row: Measurements) -> str:
    return f"{row['diameter']:g} mm, {row['contrast']:g} HU"


def _format_optional(value: float | None, format_spec: str) -> str:
    return "-" if value is None else format(value, format_spec)


def _format_interval(estimate: Measurements) -> str:
    return f"{estimate['value']:.2f} ({estimate['low']:.2f} to {estimate['high']:.2f})"
