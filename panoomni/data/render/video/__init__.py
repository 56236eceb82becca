"""Scenes with a camera that moves through them, and their frames."""
