"""SavedModels for TensorFlow Serving. TensorFlow is imported after the arguments are checked."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from wavecnn import presets
from wavecnn.core.errors import require
from wavecnn.io.output.atomic import PathLike, check_output, write_atomically
from wavecnn.presets import ModelLike
from wavecnn.recon.geometry import Geometry
from wavecnn.recon.reconstructor import Reconstructor

if TYPE_CHECKING:
    from wavecnn.export.signatures import ServedModel, Signature

CARD_FILE = "assets.extra/card.json"
WARMUP_FILE = "assets.extra/tf_serving_warmup_requests"
FILE_PATTERNS = (
    "saved_model.pb",
    "fingerprint.pb",
    "variables/variables.index",
    "variables/variables.data-*-of-*",
    CARD_FILE,
    WARMUP_FILE,
)
UNSUPPORTED_OPERATIONS = ("_XlaMustCompile", "XlaCallModule", "PyFunc")
"""A stock TensorFlow Serving has no Python interpreter, and disables XLA."""
MAX_RELATIVE_ERROR = 1e-3


def export_model(
    model: ModelLike,
    output: PathLike,
    geometry: Geometry | None = None,
    version: int = 1,
    overwrite: bool = False,
) -> Path:
    """Write a SavedModel for TensorFlow Serving, and verify it against the model.

    Every signature takes float32 tensors and returns `restored`:

    - `serving_default` of an image model maps `image`, `(B, H, W, 1)` in the model's units, to the
      same shape and units.
    - `volume`, for a model with a `volume_model`, maps `slices`, `(B, H, W, 5)`, and `noise_level`,
      `(B,)`, to the `(B, H, W, 1)` center slice. A level is a standard deviation in the units of
      `slices`, or 0 to estimate it. Neighbors are ignored if the card's `context_slices` is 0, and
      the level unless the card `accepts_noise_level`.
    - `serving_default` of a sinogram model maps `sinogram`, `(B, views, bins, 1)` line integrals,
      to `(B, size, size, 1)` attenuation per mm.

    Args:
        model: A preset's name, a `.keras` file, a model, or a baseline that takes sinograms.
        output: The model's base directory, which has one subdirectory for each version.
        geometry: The one geometry that a sinogram model is exported for.
        version: The name of the subdirectory, from 1.
        overwrite: Replace an existing export of this version.

    Returns:
        The path of the SavedModel, `output/version`.

    Raises:
        InputError: An argument is invalid, the output exists, the Keras backend is not TensorFlow,
            or the graph needs XLA or Python.
    """
    card, output_directory = presets.read_model_card(model), Path(output) / str(version)
    require(version >= 1, f"`version` must be at least 1. Received: version={version}")
    if card.takes == "image":
        require(not presets.is_baseline(model), f"{card.name} is not a graph, so has no export")
        require(geometry is None, f"{card.name} takes images of any size, and needs no `geometry`")
    else:
        require(geometry, f"{card.name} is exported for one geometry: pass `geometry`")
    check_output(output_directory, overwrite, (), FILE_PATTERNS)

    import keras

    backend = keras.backend.backend()
    require(backend == "tensorflow", f"export needs KERAS_BACKEND=tensorflow. Received: {backend}")
    from wavecnn.export.signatures import describe_image_model, describe_reconstructor

    method = presets.load_method(model)
    if geometry and isinstance(method, Reconstructor):
        served_model = describe_reconstructor(method, geometry)
    else:
        served_model = describe_image_model(presets.load_network(method))
    # Only `evaluate` uses the patient hashes, and an export is distributed more widely.
    metadata = {key: value for key, value in card.to_dict().items() if "patients" not in key}
    metadata["weights"] = presets.compute_model_digest(method)[:12]
    metadata["geometry"] = geometry.to_dict() if geometry else None
    with write_atomically(output_directory, overwrite, FILE_PATTERNS) as temporary_directory:
        _write_saved_model(served_model, temporary_directory)
        (temporary_directory / CARD_FILE).write_text(json.dumps(metadata, indent=1))
        _check_operations(temporary_directory, card.name)
        _verify_signatures(temporary_directory, served_model.signatures)
    return output_directory


def _write_saved_model(served_model: ServedModel, directory: Path) -> None:
    import tensorflow as tf

    from wavecnn.export.signatures import DEFAULT_SIGNATURE, OUTPUT_NAME

    def create_function(signature: Signature) -> tf.types.experimental.PolymorphicFunction:
        return tf.function(
            lambda *inputs: {OUTPUT_NAME: signature.function(*inputs)},
            input_signature=[
                tf.TensorSpec(shape, tf.float32, name)
                for name, shape in signature.input_shapes.items()
            ],
            autograph=False,
        )

    functions = {name: create_function(value) for name, value in served_model.signatures.items()}
    module = tf.Module()
    module.weights = [variable.value for variable in served_model.network.variables]
    module.serve = functions[DEFAULT_SIGNATURE]
    try:
        tf.saved_model.save(module, directory, signatures=functions)
        _write_warmup_request(served_model, directory / WARMUP_FILE)
    except tf.errors.OpError as error:  # TensorFlow reports a full disk as an OpError.
        raise OSError(error.message.rpartition(";")[2]) from error


def _write_warmup_request(served_model: ServedModel, path: Path) -> None:
    """Write the request that the server runs while loading, to initialize the default signature."""
    import tensorflow as tf
    from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

    from wavecnn.export.signatures import DEFAULT_SIGNATURE

    (input_name,) = served_model.signatures[DEFAULT_SIGNATURE].input_shapes
    record = PredictionLog()
    request = record.predict_log.request
    request.model_spec.signature_name = DEFAULT_SIGNATURE
    request.inputs[input_name].CopyFrom(tf.make_tensor_proto(served_model.warmup_input))
    path.parent.mkdir()
    with tf.io.TFRecordWriter(str(path)) as writer:
        writer.write(record.SerializeToString())


def _check_operations(directory: Path, model_name: str) -> None:
    graph_bytes = (directory / "saved_model.pb").read_bytes()
    for operation in UNSUPPORTED_OPERATIONS:
        require(
            operation.encode() not in graph_bytes,
            f"{model_name} needs {operation}, which a stock TensorFlow Serving does not run. Keras "
            "compiles grouped convolutions with XLA, for example",
        )


def _verify_signatures(directory: Path, signatures: dict[str, Signature]) -> None:
    """Run the export in the graph-mode loader, which like a server fails on lost variables."""
    import tensorflow as tf

    from wavecnn.export.signatures import OUTPUT_NAME

    expected_outputs = {
        name: np.asarray(signature.reference(*map(tf.constant, signature.test_inputs)))
        for name, signature in signatures.items()
    }
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        meta_graph = tf.compat.v1.saved_model.load(session, ["serve"], str(directory))
        for name, signature in signatures.items():
            definition, expected = meta_graph.signature_def[name], expected_outputs[name]
            tensor_names = [definition.inputs[key].name for key in signature.input_shapes]
            feeds = dict(zip(tensor_names, signature.test_inputs, strict=True))
            actual = session.run(definition.outputs[OUTPUT_NAME].name, feeds)
            relative_error = np.abs(actual - expected).max() / np.abs(expected).max()
            require(
                relative_error < MAX_RELATIVE_ERROR,
                f"the export's {name} must equal the model within {MAX_RELATIVE_ERROR:g} of its "
                f"largest value. Received: relative error {relative_error:.2g}",
            )
