"""The state from which an interrupted run continues."""

import json
import math
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from wavecnn.core.errors import InputError, require
from wavecnn.io.output.atomic import write_atomically
from wavecnn.io.read_errors import translate_read_errors
from wavecnn.training.digests import compute_digest


@dataclass
class Checkpoint:
    """The position, weights and optimizer state of a run."""

    digests: dict[str, str]
    """The digests of the data, starting model and options, which a resumed run must match."""
    stage: int = 0
    epoch: int = 0
    """The number of finished epochs of the stage."""
    step: int = 0
    """The number of finished steps of the current epoch."""
    seconds: float = 0.0
    """The time spent on the stage."""
    best_error: float = math.inf
    """The stage's lowest validation error."""
    best_weights: list[np.ndarray] = field(default_factory=list)
    """The weights of the whole model at `best_error`."""
    variables: list[np.ndarray] = field(default_factory=list)
    """The latest weights of the subnetwork in training, then its optimizer's state."""

    def save(self, path: Path) -> None:
        """Replace the file at `path` atomically."""
        state = dict(vars(self))
        arrays = [*state.pop("best_weights"), *state.pop("variables")]
        header = json.dumps({**state, "best_weight_count": len(self.best_weights)})
        with (
            write_atomically(path, overwrite=True) as temporary_path,
            temporary_path.open("wb") as file,
        ):
            np.savez(file, *arrays, header=header, checksum=compute_digest([header, *arrays]))

    @classmethod
    def load(cls, path: Path, digests: dict[str, str]) -> "Checkpoint":
        """Read and verify a checkpoint.

        Args:
            path: The checkpoint file.
            digests: The digests of the run that will continue from it.

        Returns:
            The checkpoint.

        Raises:
            InputError: If the file is missing or damaged, or its digests differ from `digests`.
        """
        require(path.exists(), f"nothing to resume: {path} does not exist")
        advice = "replace `resume=True` with `overwrite=True` to start again"
        try:
            with (
                translate_read_errors(path, "a checkpoint"),
                path.open("rb") as stream,
                np.load(stream) as file,
            ):
                header, checksum = str(file["header"]), str(file["checksum"])
                arrays = [file[f"arr_{index}"] for index in range(len(file.files) - 2)]
        except InputError as error:
            raise InputError(f"{error}; {advice}") from error
        require(
            compute_digest([header, *arrays]) == checksum,
            f"{path} is damaged: its checksum does not match; {advice}",
        )
        state = json.loads(header)
        changed_names = [name for name in digests if state["digests"].get(name) != digests[name]]
        require(
            not changed_names,
            f"the {' and the '.join(changed_names)} changed since {path} was saved; {advice}",
        )
        count = state.pop("best_weight_count")
        return cls(**state, best_weights=arrays[:count], variables=arrays[count:])
