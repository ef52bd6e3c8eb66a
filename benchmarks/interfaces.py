"""Time every preset, command and layer through each interface, on three kinds of input.

    python benchmarks/interfaces.py SERIES_DIRECTORY [presets|commands|layers] [--presets NAME ...]

The inputs are resampled from one CT series: a 128x128 slice, a series of 300 slices of 256x256,
and a directory of 40 images with different sizes from 64 to 400 pixels a side. Each cell holds the
seconds for these three inputs.
"""

import argparse
import itertools
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import tensorflow as tf
from PIL import Image
from timing import measure_command, print_header, print_row, time_call, time_fastest_call

import wavecnn
from wavecnn import layers
from wavecnn.core.series import Series
from wavecnn.recon import ParallelGeometry, Projector, to_attenuation

TRANSFORMS = {
    "`DWT2D`, db4": (layers.DWT2D("db4"), layers.IDWT2D("db4")),
    "`WaveDec2D`, db4, 3 levels": (layers.WaveDec2D("db4", level=3), layers.WaveRec2D("db4")),
    "`SWT2D`, haar, 3 levels": (layers.SWT2D("haar", 3), layers.ISWT2D("haar", 3)),
    "`NSST2D`": (layers.NSST2D(), layers.INSST2D()),
    "`DualTreeDWT2D`": (layers.DualTreeDWT2D(), layers.DualTreeIDWT2D()),
}
GROUPS = ("presets", "layers", "commands")
BATCH_SIZE = 16


class Workspace:
    """The benchmark's inputs, as files in `directory` and as `(B, H, W, 1)` batches, by name."""

    def __init__(self, directory, series_directory, slice_count):
        self._directory, self._output_indices = directory, itertools.count()
        series = wavecnn.io.read(series_directory)
        slices = [np.maximum(image.fill_padding_with_air(), -1000) for image in series]
        repeats = itertools.islice(itertools.cycle(slices), slice_count)
        volume = np.array([resize_image(image, 256, 256) for image in repeats])
        shapes = np.random.default_rng(0).integers(64, 400, (40, 2)).tolist()
        mixed = [resize_image(x, *shape) for x, shape in zip(itertools.cycle(slices), shapes)]
        small = resize_image(slices[0], 128, 128)
        self.batches = {
            "small": [small[None, ..., None]],
            "series": split_batches(volume),
            "mixed": [image[None, ..., None] for image in mixed],
        }
        self.paths = {name: directory / name for name in self.batches}
        for name, pixels in {"small": small, "series": volume}.items():
            series = Series.from_array(pixels, units="hu", spacing=(1.4, 1.4))
            wavecnn.io.write(series, self.paths[name])
        for index, pixels in enumerate(mixed):
            wavecnn.io.write(pixels, self.paths["mixed"] / f"{index}.tif")

    def create_output_path(self, suffix=""):
        return self._directory / f"output{next(self._output_indices)}{suffix}"

    def time_function(self, function):
        return [time_batches(function, batches) for batches in self.batches.values()]

    def time_restore_command(self, *options):
        return [
            time_command("restore", path, "-o", self.create_output_path(), *options)
            for path in self.paths.values()
        ]


def resize_image(image, height, width):
    return np.asarray(Image.fromarray(image).resize((width, height), Image.Resampling.BILINEAR))


def split_batches(stack):
    return np.split(stack[..., None], range(BATCH_SIZE, len(stack), BATCH_SIZE))


def time_batches(function, batches):
    """Return the seconds for all `batches`, after tracing. A single batch is timed five times."""
    function(batches[0])
    return time_fastest_call(lambda: list(map(function, batches)), 5 if len(batches) == 1 else 1)


def time_command(*arguments):
    return measure_command(*arguments)[0]


def trace_model(model):
    return tf.function(model, input_signature=[tf.TensorSpec(model.input_shape)], autograph=False)


def load_serving_function(export_directory):
    saved_model = tf.saved_model.load(export_directory)
    return lambda x: saved_model.signatures["serving_default"](tf.constant(x))


def print_timings(task, *columns):
    """Print a row. Each column holds the seconds for each input, or None where there are none."""
    cells = (" / ".join("-" if t is None else f"{t:.3g}" for t in column) for column in columns)
    print_row(task, *cells)


def time_image_preset(workspace, name):
    wavecnn.restore(workspace.batches["small"][0], name)
    export_directory = wavecnn.export_model(name, workspace.create_output_path())
    restore_files = partial(wavecnn.restore_files, model=name, units="hu")
    print_timings(
        f"`{name}`",
        workspace.time_function(trace_model(wavecnn.load_model(name))),
        [
            time_call(partial(restore_files, path, workspace.create_output_path()))
            for path in workspace.paths.values()
        ],
        workspace.time_restore_command("--model", name, "--units", "hu"),
        workspace.time_function(load_serving_function(export_directory)),
    )


def time_sinogram_preset(workspace, name):
    """Use 90 views. An export has one fixed geometry, so the mixed sizes are skipped."""
    timings = []
    for input_name in ("small", "series"):
        images = np.concatenate(workspace.batches[input_name])[..., 0]
        geometry = ParallelGeometry(size=images.shape[1], angles=90)
        sinograms = Projector(geometry).project(to_attenuation(images))
        input_path, output_path = (workspace.create_output_path(".npy") for _ in range(2))
        np.save(input_path, sinograms)
        batches = split_batches(sinograms)
        wavecnn.reconstruct(sinograms[:1], geometry, name)
        options = ("-o", output_path, "--model", name, "--size", geometry.size)
        export_directory = wavecnn.export_model(name, workspace.create_output_path(), geometry)
        timings.append(
            [
                time_batches(trace_model(wavecnn.load_model(name).for_geometry(geometry)), batches),
                time_call(partial(wavecnn.reconstruct, sinograms, geometry, name)),
                time_command("reconstruct", input_path, *options),
                time_batches(load_serving_function(export_directory), batches),
            ]
        )
    print_timings(f"`{name}`", *zip(*timings, [None] * 4, strict=True))


def time_presets(workspace, names):
    for name in names:
        if wavecnn.presets.read_model_card(name).takes == "image":
            time_image_preset(workspace, name)
        else:
            time_sinogram_preset(workspace, name)


def time_round_trip(workspace, task, forward, inverse):
    model = wavecnn.models.wrap(lambda x: inverse(forward(x)), "any", "layers", 16)
    model_path = workspace.create_output_path(".keras")
    model.save(model_path)
    export_directory = wavecnn.export_model(model, workspace.create_output_path())
    print_timings(
        task,
        workspace.time_function(trace_model(model)),
        workspace.time_function(model),
        workspace.time_restore_command("--model", model_path),
        workspace.time_function(load_serving_function(export_directory)),
    )


def time_commands(workspace):
    read_options, model = {"units": "hu", "pixel_size": 1.4}, "wavelet-residual-cnn"
    images = {name: [path] for name, path in workspace.paths.items()}
    pairs = {name: [workspace.create_output_path(".h5")] for name in images}
    for name in images:
        wavecnn.simulate_low_dose(*images[name], *pairs[name], views=30, **read_options)

    def compare(command, function, arguments_by_input, output_suffix=None, **options):
        """Time `command` and its Python `function` on each input in `arguments_by_input`."""
        flags = [word for k, v in options.items() for word in (f"--{k.replace('_', '-')}", v)]
        python_seconds, cli_seconds = dict.fromkeys(images), dict.fromkeys(images)
        for name, arguments in arguments_by_input.items():
            if output_suffix:
                options["output"] = workspace.create_output_path(output_suffix)
            output = ["-o", workspace.create_output_path(output_suffix)] if output_suffix else []
            python_seconds[name] = time_call(partial(function, *arguments, **options))
            cli_seconds[name] = time_command(command, *arguments, *output, *flags)
        print_timings(f"`{command}`", [None], python_seconds.values(), cli_seconds.values(), [None])

    compare("info", wavecnn.io.survey, images)
    compare("simulate-sparse-view", wavecnn.simulate_sparse_view, images, ".h5", **read_options)
    compare("simulate-low-dose", wavecnn.simulate_low_dose, images, ".h5", **read_options)
    compare("simulate-noise", wavecnn.simulate_noise, images, ".h5", kind="rician", level=0.05)
    compare("pair", wavecnn.pair, {k: 2 * paths for k, paths in images.items()}, ".h5", units="hu")
    compare("evaluate", lambda path, model: wavecnn.evaluate(path, model), pairs, model=model)
    # Only the mixed input has several patients, which a validation split requires.
    compare("train", wavecnn.train, {"mixed": pairs["mixed"]}, ".keras", model=model, epochs=1)
    compare("export", wavecnn.export_model, {"small": [model]}, "-export")
    for command, *options in (["models"], ["demo", "-o", workspace.create_output_path()]):
        print_timings(f"`{command}`", [None], [None], [time_command(command, *options)], [None])


def main():
    presets = [name for name in wavecnn.presets.names() if not wavecnn.presets.is_baseline(name)]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("series_directory", help="a CT series")
    parser.add_argument("groups", nargs="*", default=GROUPS, help=", ".join(GROUPS))
    parser.add_argument("--presets", nargs="+", default=presets)
    parser.add_argument("--slices", type=int, default=300, help="the slice count of the series")
    args = parser.parse_args()
    if not set(args.groups) <= set(GROUPS):
        parser.error(f"groups must be among {GROUPS}. Received: {args.groups}")
    print_header("Task", "Bare graph", "Python", "CLI", "SavedModel")
    with tempfile.TemporaryDirectory() as directory:
        workspace = Workspace(Path(directory), args.series_directory, args.slices)
        if "presets" in args.groups:
            time_presets(workspace, args.presets)
        if "layers" in args.groups:
            for task, (forward, inverse) in TRANSFORMS.items():
                time_round_trip(workspace, task, forward, inverse)
        if "commands" in args.groups:
            time_commands(workspace)


if __name__ == "__main__":
    main()
