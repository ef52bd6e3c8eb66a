"""Runs the code blocks of the README and the manual, and checks the manual against the code.

The presets are replaced by tiny models, and `WORKLOAD_OPTIONS` shrinks the expensive commands.
Commands that need a cluster are only parsed; tests/scaling runs them.
"""

import dataclasses
import itertools
import json
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import h5py
import nibabel
import numpy as np
import pytest
import tifffile

import wavecnn
from wavecnn import models, presets
from wavecnn.cli import cli as command_group
from wavecnn.core.card import Card
from wavecnn.recon import ParallelGeometry, Projector, to_attenuation
from wavecnn.recon.geometry_file import read_geometry
from wavecnn.training import Stage, read_recipe

ROOT = Path(__file__).parents[1]
MANUAL_PATHS = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
PAGES = {path.relative_to(ROOT).as_posix(): path.read_text("utf-8") for path in MANUAL_PATHS}
CODE_BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.DOTALL | re.MULTILINE)
MATRIX_SIZE = 64
GEOMETRY = ParallelGeometry(size=32, angles=30)
# Appended to a documented command. The last value of a repeated option takes effect.
WORKLOAD_OPTIONS = {
    "simulate-sparse-view": ["--size", MATRIX_SIZE, "--views", 30],
    "simulate-low-dose": ["--views", 60],
    "train": ["--epochs", 1, "--recipe", "one-step.toml"],
    "qa": shlex.split(
        "--views 30 --photons 1e6 --scans 4 --baseline fbp --size 128 --ascent-steps 1"
    ),
}
CLUSTER_OPTIONS = {"--scheduler", "--coordinator"}
EXTERNAL_PROGRAMS = {"dask", "export", "pip", "source", "tensorflow_model_server"}
ONE_STEP_RECIPE = '[[stage]]\nepochs = 1\nsteps = 1\nbatch = 2\npatch = 32\noptimizer = "sgd"\n'


def build_tiny_model(name):
    """Return a two-layer model with the card of the preset `name`."""
    model = models.wavelet_residual_cnn(width=4, depth=2)
    card = presets.read_model_card(name)
    model.card = dataclasses.replace(model.card, name=name, task=card.task, units=card.units)
    return model


@pytest.fixture(scope="module")
def preset_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("presets")
    stand_ins = {
        "denoise": models.denoise([4], [1]),
        "low-dose-ct": models.low_dose_ct([4], [1]),
        "sparse-view": build_tiny_model("sparse-view"),
        "sparse-view-dc": models.sparse_view_dc(stages=1, widths=[4], depths=[1]),
        "wavelet-residual-cnn": build_tiny_model("wavelet-residual-cnn"),
        "wt-dncnn": models.wt_dncnn(width=4, depth=3),
    }
    for name, model in stand_ins.items():
        (directory / name).mkdir()
        model.save(directory / name / "model.keras")
    return directory


def write_scans(directory, image_hu):
    """Write one scan of `image_hu` as a sinogram, as Data Exchange and as TIFF projections."""
    sinogram = Projector(GEOMETRY).project(to_attenuation(image_hu))
    np.save(directory / "sinogram.npy", sinogram)
    (directory / "scanner.json").write_text(json.dumps(GEOMETRY.to_dict()))

    counts = np.repeat(1e4 * np.exp(-sinogram[:, None]), 4, axis=1).astype("float32")
    flats, darks = np.full_like(counts[:1], 1e4), np.zeros_like(counts[:1])
    with h5py.File(directory / "scan.h5", "w") as file:
        file["exchange/data"], file["exchange/theta"] = counts, GEOMETRY.angles
        file["exchange/data_white"], file["exchange/data_dark"] = flats, darks

    full_rotation = [*counts[::2], *counts[::2, :, ::-1]]
    for name, images in {"projections": full_rotation, "flats": flats, "darks": darks}.items():
        (directory / name).mkdir()
        for index, image in enumerate(images):
            tifffile.imwrite(directory / name / f"{index}.tif", image)


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory, preset_directory, write_ct, phantoms):
    """A directory with every input file that the manual names."""
    directory = tmp_path_factory.mktemp("inputs")
    volume_hu = phantoms(2, MATRIX_SIZE)
    rng = np.random.default_rng(0)
    write_ct(directory / "series", volume_hu)
    for index in range(3):
        for name, offset_hu in {"archive": 0, "full-dose": 0, "low-dose": 9}.items():
            write_ct(directory / name / str(index), volume_hu + offset_hu, f"DOE-{index}")
        for name in ("images", "noisy-images"):
            wavecnn.io.write(rng.normal(0, 1, (96, 96)), directory / name / f"{index}.npy")
    nibabel.save(nibabel.Nifti1Image(volume_hu.T, np.eye(4)), directory / "brain.nii.gz")
    tifffile.imwrite(directory / "stack.tif", (volume_hu + 1024).astype("uint16"))
    shutil.copy(preset_directory / "sparse-view" / "model.keras", directory / "tuned.keras")
    wavecnn.simulate_sparse_view(directory / "archive", directory / "pairs.h5", size=MATRIX_SIZE)
    (directory / "one-step.toml").write_text(ONE_STEP_RECIPE)
    write_scans(directory, phantoms(1, GEOMETRY.size)[0])
    return directory


def run_command(cli, name, *arguments):
    """Run `wavecnn NAME ARGUMENTS`, which must exit with 0 and write its outputs."""
    if name.startswith("-"):
        assert cli(name)
        return
    command_group.commands[name].make_context(name, list(arguments))
    if CLUSTER_OPTIONS.isdisjoint(arguments):
        cli(name, *arguments, *WORKLOAD_OPTIONS.get(name, []))
        for option, value in itertools.pairwise(arguments):
            if option in ("-o", "--csv", "--json", "--report"):
                assert Path(value).exists()


def run_dev_script(cli, *arguments):
    """Run dev.py without installing, and run its wavecnn command in this process.

    Its pytest command is only checked, since running it would recurse into this test.
    """
    with (
        mock.patch("subprocess.call", return_value=0) as call,
        mock.patch("subprocess.run", return_value=subprocess.CompletedProcess([], 0)) as run,
        mock.patch("venv.create", side_effect=lambda path, **_: path.mkdir(exist_ok=True)),
        mock.patch.dict("os.environ", WAVECNN_VENV=str(Path("venv").absolute())),
        mock.patch.object(sys, "argv", ["dev.py", *arguments]),
    ):
        try:
            runpy.run_path(str(ROOT / "dev.py"), run_name="__main__")
        except SystemExit as error:
            exit_status = error.code
        else:
            exit_status = 0
    assert exit_status == 0
    _, _, module, *module_arguments = (call.call_args or run.call_args).args[0]
    assert module == {"demo": "wavecnn", "test": "pytest"}[arguments[0]]
    if module == "wavecnn":
        run_command(cli, *module_arguments)


def run_shell_block(cli, source):
    for line in source.replace("\\\n", "").splitlines():
        program, *arguments = shlex.split(line, comments=True)
        if program == "wavecnn":
            run_command(cli, *arguments)
        elif arguments[0] == "dev.py":
            run_dev_script(cli, *arguments[1:])
        elif program.startswith("python"):
            assert arguments[:2] == ["-m", "venv"] or (ROOT / arguments[0]).is_file()
        else:
            assert program in EXTERNAL_PROGRAMS


@pytest.mark.slow
@pytest.mark.parametrize("page", [name for name, text in PAGES.items() if CODE_BLOCK.search(text)])
def test_code_blocks_run(page, input_directory, preset_directory, cli, tmp_path, monkeypatch):
    monkeypatch.setattr("wavecnn.presets.registry.PRESET_DIRECTORY", preset_directory)
    output_names = re.findall(r" -o (\S+)", PAGES[page])
    shutil.copytree(input_directory, tmp_path, dirs_exist_ok=True, ignore=lambda *_: output_names)
    namespace = {}
    for language, source in CODE_BLOCK.findall(PAGES[page]):
        if language == "python":
            exec(compile(source, page, "exec"), namespace)
        elif language == "sh":
            run_shell_block(cli, source)
        else:
            path = tmp_path / f"example.{language}"
            path.write_text(source)
            assert {"toml": read_recipe, "json": read_geometry}[language](path)


def test_documented_options_exist():
    declared_options = {
        option
        for command in [command_group, *command_group.commands.values()]
        for parameter in command.params
        for option in [*parameter.opts, *parameter.secondary_opts]
    }
    other_program_options = {"--help", "--gaussian", "--memory-limit", "--slow"}
    for page, text in PAGES.items():
        options = set(re.findall(r"(?<![\w-])--[a-z][a-z-]+", CODE_BLOCK.sub("", text)))
        assert options <= declared_options | other_program_options, page


@pytest.mark.slow
def test_documented_python_names_resolve_in_a_new_interpreter():
    prose = "".join(CODE_BLOCK.sub("", text) for text in PAGES.values())
    names = sorted(set(re.findall(r"`(wavecnn(?:\.\w+)+)", prose)))
    assert "wavecnn.restore" in names
    source = "\n".join(["import wavecnn", *names])
    environment = {**os.environ, "KERAS_BACKEND": "jax"}  # imports faster than TensorFlow
    subprocess.run([sys.executable, "-c", source], check=True, env=environment)


def get_table_keys(page):
    """Return the code spans in the first column of the tables in `page`."""
    first_cells = re.findall(r"^\|(.*?)\|", PAGES[page], re.MULTILINE)
    return set(re.findall(r"`(.*?)`", "".join(first_cells)))


def test_reference_tables_are_complete():
    assert get_table_keys("docs/commands.md") == set(command_group.commands)
    assert get_table_keys("docs/recipes.md") == set(dataclasses.asdict(Stage()))
    assert get_table_keys("docs/model-files.md") == set(Card(name="example").to_dict())
    assert get_table_keys("docs/baselines.md") == {*wavecnn.baselines.BASELINES, *presets.UNTRAINED}


def test_every_preset_has_a_card():
    card_names = {path.stem for path in ROOT.glob("docs/models/*.md")}
    assert card_names == set(presets.names()) - set(wavecnn.baselines.BASELINES)


@pytest.mark.parametrize(
    "page",
    ["README.md", "CONTRIBUTING.md", "benchmarks/interfaces.md", "examples/papers/README.md"],
)
def test_links_outside_the_manual_resolve(page):
    """`mkdocs build --strict` checks the links within docs/."""
    path = ROOT / page
    for target, anchor in re.findall(r"\]\(([^)#]+)#?([^)]*)\)", path.read_text("utf-8")):
        assert (path.parent / target).exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", (path.parent / target).read_text("utf-8"), re.M)
            slugs = [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
            assert anchor in slugs


def test_documented_repository_paths_exist():
    texts = [*PAGES.values(), (ROOT / "CONTRIBUTING.md").read_text("utf-8")]
    pattern = r"[` ]((?:benchmarks|docs|examples|scripts|tests|wavecnn)/[a-z_/.-]+)[` ]"
    paths = set(re.findall(pattern, "".join(texts)))
    assert "examples/fit.py" in paths
    assert [path for path in paths if not (ROOT / path).exists()] == []
