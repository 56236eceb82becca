"""Recordings from a vehicle or robot with a LiDAR, in the layouts that nuScenes and mmdet3d made common."""
