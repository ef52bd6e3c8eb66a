"""The `wavecnn` command. Its modules import the library only once a command runs."""

import gc
import logging
import os
import sys
import warnings

import click

from wavecnn.cli import (
    demo,
    evaluate,
    export,
    info,
    messages,
    models,
    pair,
    qa,
    reconstruct,
    restore,
    simulate_low_dose,
    simulate_noise,
    simulate_sparse_view,
    train,
)
from wavecnn.cli.termination import install_sigterm_handler
from wavecnn.core.errors import InputError
from wavecnn.core.version import VERSION

COMMANDS = [
    demo.run_demo,
    evaluate.evaluate_models,
    export.export_model,
    info.list_series,
    models.list_models,
    pair.create_pair_file,
    qa.run_qa,
    reconstruct.reconstruct_scan,
    restore.restore_images,
    simulate_low_dose.simulate_low_dose,
    simulate_noise.simulate_noise,
    simulate_sparse_view.simulate_sparse_view,
    train.train_model,
]


@click.group(
    commands=COMMANDS,
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
)
@click.version_option(VERSION, prog_name="wavecnn")
def cli() -> None:
    """Restore medical images with wavelet convolutional networks."""


def run(arguments: list[str] | None = None) -> int:
    """Run a command and return its exit status. Every expected failure is one line."""
    arguments = sys.argv[1:] if arguments is None else arguments
    command = cli.commands.get(arguments[0]) if arguments else None
    log, handler = logging.getLogger("wavecnn"), logging.StreamHandler()
    handler.setFormatter(messages.OptionNameFormatter(command))
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        return cli.main(arguments, "wavecnn", standalone_mode=False) or 0
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return 2
    except click.ClickException as error:
        message, status = error.format_message(), error.exit_code
    except (InputError, OSError, MemoryError) as error:
        message, status = str(error) or "out of memory", 1
    except click.Abort:
        message, status = "interrupted", 130
    finally:
        log.removeHandler(handler)
    messages.report_error(message, command)
    return status


def main() -> None:
    install_sigterm_handler(_remove_temporary_files)
    if os.environ.get("TF_CPP_MIN_LOG_LEVEL") != "0":
        _silence_libraries()
    # Importing Keras creates a million long-lived objects, which slow the garbage collector.
    gc.set_threshold(200_000)
    status = run()
    gc.freeze()
    sys.exit(status)


def _remove_temporary_files() -> None:
    from wavecnn.io.output.atomic import remove_unfinished_outputs

    remove_unfinished_outputs()


def _silence_libraries() -> None:
    """Redirect file descriptor 2, since no setting disables TensorFlow's native start-up logs."""
    warnings.simplefilter("ignore")
    for name in ("tensorflow", "absl", "jax", "matplotlib", "tifffile"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    logging.getLogger("distributed.client").disabled = True  # Dask sets its own levels
    sys.stderr = os.fdopen(os.dup(2), "w", buffering=1, errors="backslashreplace")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
