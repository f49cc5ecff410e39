"""Random Relax programs, each with the results that NumPy gives for it."""

from programs import layers, pointwise, shaping, structure  # noqa: F401 - they register recipes
from programs.program import RECIPES, Program, Rejected

__all__ = ["RECIPES", "Program", "Rejected"]
