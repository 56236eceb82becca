"""WildDet3D, the paper's frozen detector, run from the user's own checkout and weights. See docs/wilddet3d.md."""
