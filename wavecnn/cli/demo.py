"""The `demo` command."""

from pathlib import Path

import click

from wavecnn.cli import options
from wavecnn.cli.options import PATH


@click.command("demo")
@click.option("-o", "--output", type=PATH, default="wavecnn-demo", help="Output directory.")
@options.create_model_option("Preset, baseline or .keras file.", default="wavelet-residual-cnn")
def run_demo(output: Path, model: str) -> None:
    """Simulate a 90-view scan of a real slice, restore it and plot the result."""
    from wavecnn.evaluation import demo

    figure_path = output / "wavecnn-demo.png"
    for name, score in demo.run_demo(figure_path, model).items():
        click.echo(
            f"{name:22} PSNR {score.psnr:.2f} dB  SSIM {score.ssim:.4f}  RMSE {score.rmse:.1f} HU"
        )
    click.echo(f"Scored from -1000 to 1000 HU. Wrote {figure_path}")
