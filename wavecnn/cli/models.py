"""The `models` command."""

import click


@click.command("models")
def list_models() -> None:
    """List the trained presets and the baselines."""
    from wavecnn import presets

    for name in presets.names():
        card = presets.read_model_card(name)
        views = card.trained_on.get("views")
        view_range = f"; trained on {views[0]:g} to {views[1]:g} views" if views else ""
        click.echo(f"{name:22}{card.takes:10}{card.description}{view_range}")
    click.echo(f"Without weights, for `wavecnn train`: {', '.join(presets.UNTRAINED)}")
