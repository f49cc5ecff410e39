"""Tuning records: what they are for, their file, and the pass that applies them."""
