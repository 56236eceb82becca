"""Writing a map's folder: its JSON, table, scene, plan and crops."""

import itertools
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from torch import Tensor

from panoomni.errors import PanoOmniError
from panoomni.geometry.structures import Panorama
from panoomni.io.maps import MAP_FILE, ObjectMap, read_map
from panoomni.io.output_names import path_in_record
from panoomni.paths import atomic_write
from panoomni.tracking.mapper import Mapper
from panoomni.viz.crops import crop_of
from panoomni.viz.figure import save_figure

_CROPS, _TABLE, _SCENE, _PLAN = "crops", "map.csv", "map.glb", "plan.png"


def map_folder(out_dir: Path, name: str | Path, records: Collection[Path]) -> Path:
    """The folder for the map of these results. Its name gains a number if it holds a map of other results."""
    for number in itertools.count(1):
        folder = out_dir / "maps" / (f"{name}" if number == 1 else f"{name} {number}")
        if not (folder / MAP_FILE).exists():
            break
        with suppress(PanoOmniError):
            if {path_in_record(one, folder / MAP_FILE) for one in records} & {*read_map(folder / MAP_FILE).results}:
                break
    return folder


class MapWriter:
    """Gathers the crops of `mapper`'s objects in `staged`, as their frames go by."""

    def __init__(self, mapper: Mapper, staged: Path) -> None:
        self._mapper, self._staged = mapper, staged

    def add(self, panorama: Panorama, views: Iterable[tuple[int, Tensor]]) -> None:
        """Crop one frame. Frames may come in any order, and from any thread.

        Args:
            panorama: Its level panorama.
            views: What `Mapper.best_views` gave for it.
        """
        for number, box in views:
            crop_of(panorama, box).save(self._staged / f"{number}.jpg", quality=90)

    def save(self, folder: Path, records: Collection[Path]) -> ObjectMap | None:
        """Replace the map in `folder`, and nothing else there. If the path is not known, only remove the old one."""
        from panoomni.io.map_table import write_map_table
        from panoomni.viz.glb import write_map_glb  # trimesh takes a second to import
        from panoomni.viz.plan import draw_plan

        if not self._mapper.is_located:
            for name in (MAP_FILE, _TABLE, _SCENE, _PLAN):
                (folder / name).unlink(missing_ok=True)
            shutil.rmtree(folder / _CROPS, ignore_errors=True)
            return None
        found = self._mapper.map([path_in_record(record, folder / MAP_FILE) for record in records])
        cropped = {int(path.stem) for path in self._staged.iterdir()}
        objects = (replace(one, crop=f"{_CROPS}/{one.id}.jpg") if one.id in cropped else one for one in found.objects)
        found = replace(found, objects=tuple(objects))
        with ExitStack() as staged:
            paths = {
                name: staged.enter_context(atomic_write(folder / name)) for name in (MAP_FILE, _TABLE, _SCENE, _PLAN)
            }
            found.save(paths[MAP_FILE])
            write_map_table(paths[_TABLE], found)
            write_map_glb(paths[_SCENE], found)
            save_figure(draw_plan(found), paths[_PLAN])
            shutil.rmtree(folder / _CROPS, ignore_errors=True)
            shutil.copytree(self._staged, folder / _CROPS)
        return found


@contextmanager
def writing_map(mapper: Mapper) -> Iterator[MapWriter]:
    """A `MapWriter` with a temporary folder."""
    with tempfile.TemporaryDirectory() as temporary:
        (staged := Path(temporary, _CROPS)).mkdir()
        yield MapWriter(mapper, staged)
