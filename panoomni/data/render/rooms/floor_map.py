"""Where one can walk in a furnished room."""

import math

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage, sparse
from scipy.sparse.csgraph import dijkstra

from panoomni.data.render.mesh import Array
from panoomni.data.render.rooms.room import Room

CLEARANCE_M = 0.3
_CELL_M = 0.05
_ROOMY_M = 0.7  # a walker goes out of the way for up to this much clearance


class FloorMap:
    """The floor of a rectangular room, for a walker of `height_m`."""

    def __init__(self, room: Room, height_m: float) -> None:
        self._origin_m = room.bounds_m[0]
        columns, rows = np.round(np.ptp(room.bounds_m, axis=0) / _CELL_M).astype(int) + 1
        image = Image.new("1", (columns, rows), 1)
        for spot in room.space.obstacles(height_m):
            cells = np.round((spot.corners_m() - self._origin_m) / _CELL_M)
            ImageDraw.Draw(image).polygon(cells.ravel().tolist(), 0)
        clearance_m = _CELL_M * ndimage.distance_transform_edt(np.pad(np.array(image)[1:-1, 1:-1], 1))
        self._points_m = self._origin_m + _CELL_M * np.indices((rows, columns))[::-1].reshape(2, -1).T
        self._clearance_m = clearance_m.ravel()
        free, toll = self._clearance_m >= CLEARANCE_M, _ROOMY_M / self._clearance_m.clip(CLEARANCE_M, _ROOMY_M)
        starts, steps = free.nonzero()[0][:, None], np.array([1, columns, columns + 1, columns - 1])
        costs = np.array([1, 1, math.sqrt(2), math.sqrt(2)]) * toll[starts] ** 2
        joined = free[starts + steps]
        ends = np.broadcast_to(starts, joined.shape)[joined], (starts + steps)[joined]
        self._graph = sparse.csr_matrix((costs[joined], ends), (len(free), len(free)))

    def _cell(self, point_m: Array) -> int:
        return int(np.linalg.norm(self._points_m - point_m, axis=1).argmin())

    def way(self, start_m: Array, end_m: Array) -> Array | None:
        """Points (N, 2) from one place (2,) to another that keep `CLEARANCE_M` from everything, if there is a way."""
        costs, before = dijkstra(self._graph, False, self._cell(end_m), return_predecessors=True)
        cells = [self._cell(start_m)]
        if np.isinf(costs[cells[0]]):
            return None
        while before[cells[-1]] >= 0:
            cells.append(before[cells[-1]])
        return self._points_m[cells]

    def standpoint(self, start_m: Array, aim_m: Array) -> Array:
        """A roomy place (2,) near `aim_m` that can be reached from `start_m`."""
        reached = np.isfinite(dijkstra(self._graph, False, self._cell(start_m)))
        cost = np.linalg.norm(self._points_m - aim_m, axis=1) - 2 * np.minimum(self._clearance_m, _ROOMY_M)
        return self._points_m[np.where(reached, cost, np.inf).argmin()]
