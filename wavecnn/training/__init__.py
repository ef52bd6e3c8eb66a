"""Recipes, checkpoints and the trainer."""

from wavecnn.training.api import train
from wavecnn.training.recipe import Stage, read_recipe

__all__ = ["Stage", "read_recipe", "train"]
