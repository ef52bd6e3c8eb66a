"""Aligned text tables for the terminal."""

from collections.abc import Sequence

from tabulate import tabulate


def format_table(rows: Sequence[Sequence[str]], label_column_count: int) -> str:
    """Align formatted cells in columns.

    Args:
        rows: The header, then the data rows.
        label_column_count: The number of leading columns that are left-aligned. The remaining
            columns are right-aligned.

    Returns:
        One line for each row, without a trailing newline.
    """
    alignment = ["left"] * label_column_count + ["right"] * (len(rows[0]) - label_column_count)
    return tabulate(rows, tablefmt="plain", colalign=alignment, disable_numparse=True)
