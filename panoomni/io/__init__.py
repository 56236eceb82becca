"""Panoramas in, results out."""
