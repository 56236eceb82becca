"""The geometry of a scene through a video. What is still is prepared once, and only what moves for each frame."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from embreex.rtcore_scene import EmbreeScene

from panoomni.data.render.hits import Geometry, embree_scene
from panoomni.data.render.mesh import Array
from panoomni.data.render.scene import Item, Scene


class Stage(Geometry):
    """A scene whose items after the first `still` move. Rays are given about the camera, wherever that now is."""

    def __init__(self, scene: Scene, still: int) -> None:
        super().__init__(replace(scene, camera_m=np.zeros(3)), still)
        self._starts = np.searchsorted(self.item, np.arange(len(scene.items) + 1))
        self._camera_m, self._faces = np.zeros(3, np.float32), np.zeros(0, np.int32)
        self._moving: EmbreeScene | None = None

    def arrange(self, camera_m: Array, items: Mapping[int, Item]) -> None:
        """Move the camera to (3,), and put `items` in place of those at their indices. Other movers are away."""
        self._camera_m, self._moving = camera_m.astype(np.float32), None
        if items:
            self._faces = np.concatenate([np.arange(*self._starts[index : index + 2]) for index in items])
            self.mesh.normals[self._faces] = np.concatenate([item.mesh.normals for item in items.values()])
            self._moving = embree_scene(np.concatenate([item.mesh.corners for item in items.values()]))

    def cast(self, origins: Array, rays: Array) -> dict[str, Array]:
        origins, rays = (np.ascontiguousarray(array, np.float32) for array in (origins + self._camera_m, rays))
        hits = super().cast(origins, rays)
        if self._moving:
            nearer = (self._moving.run(origins, rays, dists=hits["tfar"].copy()) >= 0).nonzero()[0]
            found = self._moving.run(origins[nearer], rays[nearer], output=1)
            found["primID"] = self._faces[found["primID"]]
            for name in ("primID", "tfar", "u", "v"):
                hits[name][nearer] = found[name]
        return hits

    def free_range_m(self, origins: Array, rays: Array, limit_m: Array) -> Array:
        origins, rays = (np.ascontiguousarray(array, np.float32) for array in (origins + self._camera_m, rays))
        free_m = super().free_range_m(origins, rays, limit_m)
        return self._moving.run(origins, rays, dists=free_m, query="DISTANCE") if self._moving else free_m

    def first_face(self, origins: Array, rays: Array, limit_m: Array | None = None) -> Array:
        if not self._moving:
            return super().first_face(origins + self._camera_m, rays, limit_m)
        hits = self.cast(origins, rays)
        return hits["primID"] if limit_m is None else np.where(hits["tfar"] < limit_m, hits["primID"], -1)
