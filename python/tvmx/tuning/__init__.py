"""The search for faster kernels, which writes `tvmx.records`. `tvmx.tune` starts it."""

from tvmx.records.database import load_database
from tvmx.tuning.postproc import Obstacle, ParallelVectorizeUnroll, Skips, Step

__all__ = ["Obstacle", "ParallelVectorizeUnroll", "Skips", "Step", "load_database"]
