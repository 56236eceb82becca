"""From each frame's predictions to tracks and a map. docs/video.md describes the method.

All of it works on the ground plane of one world frame, in NumPy and float64.
"""
