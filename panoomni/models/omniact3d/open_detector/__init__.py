"""The open frozen detector: a 2D detector, DINOv2, a geometric lift and a small head."""
