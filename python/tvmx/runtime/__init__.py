"""Runs compiled models."""
