"""Tuning: the search, its records, and the pass that applies them. `tvmx.tune` starts it."""

from tvmx.tuning.database import load_database
from tvmx.tuning.postproc import Obstacle, ParallelVectorizeUnroll, Skips, Step

__all__ = ["Obstacle", "ParallelVectorizeUnroll", "Skips", "Step", "load_database"]
