"""The labelling tools, by the names that the command line knows them by."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from panoomni.io.label_tools import cvat, label_cloud, supervisely, sustech
from panoomni.io.label_tools.cuboids import Scene, ToolFrame
from panoomni.io.label_tools.files import Files


@dataclass(frozen=True)
class Tool:
    """A labelling tool.

    Attributes:
        title: Its own name.
        read: Gives the frames in its files.
        write: Makes a folder into a project with these classes and scenes.
        opening: How to open that project.
        class_name: What it may call a class.
        shows_views: Whether it shows perspective images beside a cloud.
        keeps_ids: Whether an object comes back with the id that it was given.
        needs_zip: Whether it takes only a zip.
    """

    title: str
    read: Callable[[Files], Iterator[ToolFrame]]
    write: Callable[[Path, Sequence[str], Iterable[Scene]], None]
    opening: str
    class_name: Callable[[str], str] = str
    shows_views: bool = True
    keeps_ids: bool = False
    needs_zip: bool = False


TOOLS = {
    "sustechpoints": Tool(
        sustech.TITLE,
        sustech.read,
        sustech.write,
        f"Put it in the tool's data/ folder. {sustech.CLASS_FILE} has your classes as lines for public/js/obj_cfg.js.",
        sustech.class_name,
        keeps_ids=True,
    ),
    "labelcloud": Tool(
        label_cloud.TITLE, label_cloud.read, label_cloud.write, "Start labelCloud in that folder.", shows_views=False
    ),
    "supervisely": Tool(
        supervisely.TITLE, supervisely.read, supervisely.write, "Import it as a point-cloud project in its own format."
    ),
    "cvat": Tool(
        cvat.TITLE,
        cvat.read,
        cvat.write,
        'Import it into a new project as a dataset in the "Sly Point Cloud Format 1.0".',
        needs_zip=True,
    ),
}
