"""Drawing boxes: on the panorama, from above, in a GLB scene and in a 3D viewer that corrects them."""
