"""Collections of pairs: selection, patient splits and datasets for `model.fit`."""

from __future__ import annotations

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

import h5py
import numpy as np

from wavecnn.core.card import Card
from wavecnn.core.errors import require
from wavecnn.core.patient_key import KEY_FILE_VARIABLE
from wavecnn.core.patients import (
    PatientSet,
    has_user_key,
    hash_patient,
    is_format1_hash,
    normalize_hash,
)
from wavecnn.core.units import AIR_HU
from wavecnn.datasets.pair_file import read_pair_file
from wavecnn.datasets.slice_pair import Pair
from wavecnn.degradations.protocol import Degradation
from wavecnn.io.output.atomic import PathLike
from wavecnn.recon.geometry import Geometry

if TYPE_CHECKING:
    from wavecnn.datasets.batches import ImageDataset, PatchDataset

log = logging.getLogger(__name__)


class PatchOptions(TypedDict, total=False):
    """The optional keywords of `Pairs.patches`.

    Attributes:
        steps: The number of batches in an epoch. Defaults to the total pixel count of the pairs
            divided by that of a batch.
        balance: Whether a patient's probability is proportional to the square root of their slice
            count (the default), instead of the count.
        seed: With the epoch and the step, it determines a batch. Defaults to 0.
        detail: Whether to favor patches with a high standard deviation over empty background.
        measure: A model's `measure`. The inputs are then `(patches, statistics)`, as `model.local`
            takes them, with the statistics of each patch's whole (center) slice.
        context_slices: The number of neighboring slices on either side of each input. Defaults to
            0; `model.volume_model` takes 2.
    """

    steps: int | None
    balance: bool
    seed: int
    detail: bool
    measure: Callable[[np.ndarray], np.ndarray] | None
    context_slices: int


class Pairs:
    """A sequence of `Pair` objects, from `open_pairs`. As a context manager it closes its file.

    Attributes:
        attributes: The file attributes: `task`, `units`, `data_range`, and the parameters of a
            simulation.
    """

    def __init__(
        self, pairs: list[Pair], attributes: dict[str, Any], file: h5py.File | None = None
    ) -> None:
        self._pairs, self.attributes, self._file = pairs, attributes, file

    def __len__(self) -> int:
        return len(self._pairs)

    def __getitem__(self, index: int) -> Pair:
        return self._pairs[index]

    def __iter__(self) -> Iterator[Pair]:
        return iter(self._pairs)

    def __enter__(self) -> Pairs:
        return self

    def __exit__(self, *exception_info: object) -> None:
        if self._file is not None:
            self._file.close()

    def __repr__(self) -> str:
        return f"<{len(self)} pairs of {len(self.patients)} patients>"

    @property
    def patients(self) -> list[str]:
        """The distinct hashed patient IDs, sorted."""
        return sorted({pair.patient for pair in self})

    @property
    def has_volumes(self) -> bool:
        """Whether any pair has a neighboring slice."""
        return any(len(pair.volume) > 1 for pair in self)

    @property
    def geometry(self) -> Geometry:
        """The geometry of all pairs. It raises `InputError` unless there is exactly one."""
        geometries = {group[0].geometry for group in self.group_by_condition()}
        view_counts = sorted({geometry.views for geometry in geometries})
        require(
            len(geometries) == 1,
            f"these pairs must have one geometry, but have {len(geometries)}, with view counts "
            f"{view_counts}: use pairs.select(views=N)",
        )
        return geometries.pop()

    def get_ranges(self) -> dict[str, list[float]]:
        """Return the minimum and maximum size, pixel size, view count and dose, where known."""
        values: dict[str, list[float]] = defaultdict(list)
        for pair in self:
            values["size"].append(max(pair.shape))
            if math.isfinite(pair.pixel_size):
                values["pixel_size"].append(round(pair.pixel_size, 3))
            if pair.condition.geometry:
                values["views"].append(pair.geometry.views)
            if pair.condition.photons is not None and pair.condition.photons[pair.index]:
                values["photons"].append(round(pair.condition.photons[pair.index]))
        return {name: [min(column), max(column)] for name, column in values.items()}

    def require_compatible(self, card: Card) -> None:
        """Raise `InputError` unless the model of `card` accepts these pairs."""
        require(len(self), "there are no pairs")
        require(
            card.units == "any" or self.attributes["units"] == "hu",
            f"{card.name} is for CT in HU, but the pair file is not: "
            "if its images are in HU, create it again with its units set to hu",
        )
        require(
            card.takes == "image" or all(pair.condition.geometry for pair in self),
            f"{card.name} needs sinograms, but the pair file holds only images: "
            "wavecnn.datasets.from_arrays can store sinograms",
        )

    def where(self, predicate: Callable[[Pair], bool]) -> Pairs:
        """Return the pairs for which `predicate` is true. They share the open file."""
        return Pairs([pair for pair in self if predicate(pair)], self.attributes, self._file)

    def select(self, views: int) -> Pairs:
        """Select the pairs with one view count.

        Args:
            views: The view count.

        Returns:
            The selected pairs.

        Raises:
            InputError: The pairs hold no sinograms, or none with this view count.
        """
        view_counts = sorted({group[0].geometry.views for group in self.group_by_condition()})
        require(
            views in view_counts, f"`views` must be one of {view_counts}. Received: views={views}"
        )
        return self.where(lambda pair: pair.geometry.views == views)

    def group_by_condition(self) -> list[list[Pair]]:
        """Return the pairs grouped by condition, keeping their order."""
        return self._group_by(lambda pair: pair.condition)

    def group_by_volume(self) -> list[list[Pair]]:
        """Return the pairs grouped by condition and volume, keeping their order."""
        return self._group_by(lambda pair: (pair.condition, pair.volume.start))

    def _group_by(self, get_key: Callable[[Pair], Hashable]) -> list[list[Pair]]:
        groups = defaultdict(list)
        for pair in self:
            groups[get_key(pair)].append(pair)
        return list(groups.values())

    def split(
        self, val: float = 0.2, seed: int = 0, patients: Iterable[str] | None = None
    ) -> tuple[Pairs, Pairs]:
        """Split the pairs by patient.

        Args:
            val: The fraction of the patients to use for validation. Both parts get at least one.
            seed: The seed of the random selection.
            patients: The IDs or hashes of the validation patients, instead of `val`.

        Returns:
            The training pairs and the validation pairs.

        Raises:
            InputError: There is only one patient, `val` is out of range, or `patients` names an
                unknown patient, none or all.
        """
        # File order makes the split independent of the key. Format-1 files keep their sorted order.
        all_patients = list(dict.fromkeys(pair.patient for pair in self))
        if all(map(is_format1_hash, all_patients)):
            all_patients.sort()
        patient_count = len(all_patients)
        require(
            patient_count > 1,
            f"a split by patient needs at least two patient IDs, but these pairs have "
            f"{patient_count}: validate on another file",
        )
        if patients is None:
            require(0 < val < 1, f"`val` must be a fraction between 0 and 1. Received: val={val}")
            count = min(max(round(val * patient_count), 1), patient_count - 1)
            held_out = set(np.random.default_rng(seed).permutation(all_patients)[:count].tolist())
        else:
            held_out = set(_resolve_patients(patients, all_patients))
            require(
                0 < len(held_out) < patient_count,
                f"the validation patients must be 1 to {patient_count - 1} of the {patient_count} "
                f"patients. Received: {len(held_out)}",
            )
        training = self.where(lambda pair: pair.patient not in held_out)
        return training, self.where(lambda pair: pair.patient in held_out)

    def require_disjoint(self, validation: Pairs) -> None:
        """Check that no patient is also in `validation`, and log a warning if that is undecidable.

        Raises:
            InputError: A patient is in both.
        """
        training_patients = PatientSet(self.patients)
        shared_count = sum(patient in training_patients for patient in validation.patients)
        require(
            not shared_count,
            f"{shared_count} patient(s) are in both the training and validation pairs",
        )
        if not all(map(training_patients.is_comparable, validation.patients)):
            log.warning(
                "Cannot tell whether the training and validation pairs share patients: their "
                "hashes were computed with different patient keys"
            )

    def patches(
        self,
        size: int = 64,
        batch_size: int = 16,
        degrade: Degradation | None = None,
        **options: Unpack[PatchOptions],
    ) -> PatchDataset:
        """Create a dataset of random patches, flipped and transposed, for `model.fit`.

        Args:
            size: The side of a patch, in pixels.
            batch_size: The number of patches in a batch.
            degrade: A degradation such as `RandomNoise()` or `RandomDose()`, which creates new
                inputs from the truths. By default the stored inputs are used.
            **options: See `PatchOptions`.

        Returns:
            Batches of inputs of `(B, size, size, 2 * context_slices + 1)` and truths of
            `(B, size, size, 1)`. Each epoch has different patches.

        Raises:
            InputError: `size` or `batch_size` is out of range, or `degrade` rejects these pairs.
        """
        from wavecnn.datasets.batches import PatchDataset
        from wavecnn.datasets.online_degradation import DegradedPatchDataset

        if degrade is None:
            return PatchDataset(self, size, batch_size, **options)
        return DegradedPatchDataset(self, size, batch_size, degrade, **options)

    def images(self, batch_size: int = 4, context_slices: int = 0) -> ImageDataset:
        """Create a dataset of whole images for `model.fit`.

        Args:
            batch_size: The largest number of images in a batch.
            context_slices: The number of neighboring slices on either side of each input.

        Returns:
            Batches of inputs of `(B, H, W, 2 * context_slices + 1)` and truths of `(B, H, W, 1)`.

        Raises:
            InputError: `batch_size` is less than 1.
        """
        from wavecnn.datasets.batches import ImageDataset

        return ImageDataset(
            self, batch_size, lambda pair: (pair.read_input_window(context_slices), pair.truth)
        )

    def sinograms(self, batch_size: int = 1) -> ImageDataset:
        """Create a dataset of sinograms for `model.for_geometry(pairs.geometry).fit`.

        Args:
            batch_size: The largest number of sinograms in a batch.

        Returns:
            Batches of `Pair.scaled_sinogram` of `(B, views, bins, 1)`, and truths of
            `(B, H, W, 1)` in HU + 1000.

        Raises:
            InputError: The pairs hold no sinograms, or have more than one geometry.
        """
        from wavecnn.datasets.batches import ImageDataset

        _ = self.geometry
        return ImageDataset(
            self, batch_size, lambda pair: (pair.scaled_sinogram, pair.truth - AIR_HU)
        )


def _resolve_patients(patients: Iterable[str], stored_hashes: list[str]) -> list[str]:
    """Return the stored hash for each patient ID or hash. Errors never contain a plain ID."""
    stored_by_normalized = {normalize_hash(stored): stored for stored in stored_hashes}
    resolved = []
    for ordinal, patient in enumerate(map(str, patients), 1):
        candidates = map(normalize_hash, (patient, hash_patient(patient)))
        matches = [stored_by_normalized[key] for key in candidates if key in stored_by_normalized]
        require(
            matches or all(map(has_user_key, stored_hashes)),
            f"cannot look up validation patient number {ordinal}, since these pairs were hashed "
            f"with another patient key: set {KEY_FILE_VARIABLE} to that key's file, or pass a hash",
        )
        require(matches, f"validation patient number {ordinal} is not in these pairs")
        resolved.append(matches[0])
    return resolved


def open_pairs(path: PathLike) -> Pairs:
    """Open a pair file. Its images are read on demand.

    Args:
        path: A pair file of format 1 or 2.

    Returns:
        One pair for each slice and condition. The file closes at the end of a `with` block, or
        when its pairs are garbage-collected.

    Raises:
        InputError: `path` is not a pair file, is of a later format version, or is corrupt.

    Examples:
        >>> from wavecnn.datasets import simulate_noise
        >>> for name in "abcde":
        ...     np.save(f"{name}.npy", np.ones((2, 32, 32)))
        >>> simulate_noise([f"{name}.npy" for name in "abcde"], "five.h5", "gaussian", 0.1)
        10
        >>> open_pairs("five.h5").split(val=0.2)
        (<8 pairs of 4 patients>, <2 pairs of 1 patients>)
    """
    file, conditions = read_pair_file(path)
    pairs = [
        Pair(condition, index) for condition in conditions for index in range(len(condition.image))
    ]
    return Pairs(pairs, dict(file.attrs), file)
