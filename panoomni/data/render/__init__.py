"""Labelled synthetic scenes, ray traced with Embree. docs/rendering.md describes them."""
