"""Draw the atoms of the two directional transforms, for the manual.

python scripts/draw_atoms.py OUTPUT_DIRECTORY
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from wavecnn.layers import NSST2D, DualTreeDWT2D, DualTreeIDWT2D


def save_atom_grid(atoms_by_label, path):
    """Plot one row of images for each label."""
    row_count, column_count = len(atoms_by_label), len(next(iter(atoms_by_label.values())))
    figure = Figure((column_count * 0.62 + 0.9, row_count * 0.66), layout="constrained")
    axes_rows = figure.subplots(row_count, column_count)
    for (label, atoms), axes_row in zip(atoms_by_label.items(), axes_rows, strict=True):
        axes_row[0].set_ylabel(label, rotation=0, ha="right", va="center", fontsize="small")
        for atom, axes in zip(atoms, axes_row, strict=True):
            axes.imshow(atom, cmap="gray", vmin=-np.abs(atom).max(), vmax=np.abs(atom).max())
            axes.set(xticks=[], yticks=[])
    figure.savefig(path, dpi=100)


def compute_shearlet_atoms(impulse):
    bands = np.moveaxis(np.asarray(NSST2D()(impulse))[0, ..., 1:], -1, 0).reshape(3, 8, 128, 128)
    scales = zip(("coarse", "middle", "fine"), bands, (24, 12, 6), strict=True)
    return {
        label: atoms[:, 64 - radius : 65 + radius, 64 - radius : 65 + radius]
        for label, atoms, radius in scales
    }


def compute_dual_tree_atoms(impulse):
    levels = [np.zeros((32, *level.shape[1:]), np.float32) for level in DualTreeDWT2D(3)(impulse)]
    levels[1][:, 8, 8] = np.eye(32)
    real, imaginary = np.split(np.asarray(DualTreeIDWT2D()(levels))[:, 44:88, 44:88, 0], 2)
    return {"real": real, "imaginary": imaginary, "magnitude": np.hypot(real, imaginary)}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("output_directory", type=Path)
    output_directory = parser.parse_args().output_directory
    impulse = np.zeros((1, 128, 128, 1), np.float32)
    impulse[0, 64, 64] = 1
    save_atom_grid(compute_shearlet_atoms(impulse), output_directory / "shearlet-atoms.png")
    save_atom_grid(compute_dual_tree_atoms(impulse), output_directory / "dual-tree-atoms.png")


if __name__ == "__main__":
    main()
