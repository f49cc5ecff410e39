"""Kernels apart from any target: their form, and their reports."""
