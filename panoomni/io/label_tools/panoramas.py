"""Finding the panorama that was taken with each labelled point cloud."""

import io
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PurePath, PurePosixPath

from PIL import Image

from panoomni.errors import PanoOmniError
from panoomni.io.box_table import name_key
from panoomni.io.images import IMAGE_SUFFIXES
from panoomni.io.inputs import images_in
from panoomni.io.label_tools.cuboids import ToolFrame
from panoomni.io.label_tools.files import Files
from panoomni.io.point_clouds import POINT_SUFFIXES
from panoomni.paths import atomic_write

_LEAST_ASPECT = 1.95  # an ordinary camera's 16:9 is not a panorama
_HEADER_BYTES = 2**20
_MAX_UNPACKED_BYTES = 50_000_000_000


def _nearest(frame: ToolFrame, files: Files, paths: Sequence[PurePath]) -> list[PurePath]:
    """Those that share the most folders' names with the frame's label file, since scenes may repeat a stem."""
    folders = set((files.root.absolute() / frame.file).parent.parts)
    shared = [len(folders.intersection(path.parent.parts)) for path in paths]
    return [path for path, count in zip(paths, shared, strict=True) if count == max(shared)]


def _only(frame: ToolFrame, files: Files, paths: Sequence[PurePath]) -> PurePath | None:
    if len(nearest := _nearest(frame, files, paths)) > 1:
        raise PanoOmniError(
            f"The panorama of {files.place(frame.file)} may be {nearest[0]} or {nearest[1]}. Give --images with a "
            "folder that holds one image of that name."
        )
    return next(iter(nearest), None)


def _by_stem(names: Sequence[PurePosixPath]) -> dict[str, list[PurePosixPath]]:
    found = defaultdict(list)
    for name in names:
        is_context = "related_images" in name.parts[:-2]  # where the folder, and not the file, has the cloud's name
        found[name_key(name.parent.name.removesuffix("_pcd") if is_context else name.stem)].append(name)
    return found


def _is_wide(files: Files, name: PurePosixPath) -> bool:
    stored = files.on_disk(name) or io.BytesIO(files.read(name, _HEADER_BYTES))
    with suppress(OSError, ValueError, Image.DecompressionBombError), Image.open(stored) as image:
        return image.width >= _LEAST_ASPECT * image.height
    return False


def in_folder(frames: Sequence[ToolFrame], files: Files, folder: Path) -> list[Path | None]:
    """Each frame's image of the same stem below `folder`."""
    if not folder.is_dir():
        raise PanoOmniError(f"{folder} is not a folder. Give --images the folder of the panoramas.")
    by_stem = _by_stem([PurePosixPath(path.relative_to(folder).as_posix()) for path in images_in(folder)])
    names = (_only(frame, files, by_stem.get(name_key(frame.stem), ())) for frame in frames)
    return [folder / name if name else None for name in names]


def in_project(frames: Sequence[ToolFrame], files: Files, unpack_to: Path) -> list[Path | None]:
    """Each frame's panorama among the project's own images. Those in a zip are copied to below `unpack_to`."""
    by_stem = _by_stem([name for name in files.names if name.suffix.lower() in IMAGE_SUFFIXES])
    names = []
    for frame in frames:
        own = map(PurePosixPath, _nearest(frame, files, by_stem.get(name_key(frame.stem), ())))
        found = _only(frame, files, [name for name in own if _is_wide(files, name)])
        names.append(PurePosixPath(found) if found else None)
    paths, unpacked_bytes = list[Path | None](), 0
    for name in names:
        path = files.on_disk(name) if name else None
        if name and path is None:
            # `Files` has left out every name with `..` in it. A colon would name a drive on Windows.
            path, content = unpack_to / str(name).replace(":", "_"), files.read(name)
            if (unpacked_bytes := unpacked_bytes + len(content)) > _MAX_UNPACKED_BYTES:
                raise PanoOmniError(f"{files.path} holds over 50 GB of panoramas. Unzip it, and give the folder.")
            if path.exists() and path.read_bytes() != content:
                raise PanoOmniError(f"{path} is another image than that in {files.path}. Choose another --out.")
            with atomic_write(path) as partial:
                partial.write_bytes(content)
        paths.append(path)
    return paths


def point_clouds(frames: Sequence[ToolFrame], files: Files) -> list[Path | None]:
    """Each frame's point cloud, if the project has just one of that name on the disk."""
    by_stem = _by_stem([name for name in files.names if name.suffix in POINT_SUFFIXES])
    found = (_nearest(frame, files, by_stem.get(name_key(frame.stem), ())) for frame in frames)
    return [files.on_disk(PurePosixPath(names[0])) if len(names) == 1 else None for names in found]
