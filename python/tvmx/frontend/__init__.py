"""Reads models in other formats as Relax."""
