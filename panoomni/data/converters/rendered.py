"""Rendered scenes as a dataset, in panoomni's own layout or in another dataset's."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from panoomni.data.converters.driver import Target, convert_splits
from panoomni.data.converters.render_job import KINDS, SPLITS, RenderJob, SceneKind
from panoomni.data.converters.stand_ins import write_stand_in
from panoomni.data.render.builtin import SHAPES
from panoomni.data.render.frames import semantic_ids
from panoomni.data.render.library import DEBIAN_LIBRARIES, Library, load_library
from panoomni.data.render.rigs import RIGS, Rig
from panoomni.errors import PanoOmniError
from panoomni.geometry.camera import ERPCamera
from panoomni.paths import atomic_write

MAX_PIXELS = 4096 * 2048


def chosen_rig(
    preset: Rig, lat_range: Sequence[float] | None, size: Sequence[int] | None, camera_height: Sequence[float] | None
) -> Rig:
    """`preset` with the values of the flags that were given. `size` is a width and a height."""
    rig = preset
    if lat_range:
        aspect = ERPCamera(lat_range[0], lat_range[1]).aspect
        rig = replace(
            rig,
            lat_range_deg=(lat_range[0], lat_range[1]),
            size_px=(max(round(rig.size_px[1] / aspect), 8), rig.size_px[1]),
        )
    if size:
        if min(size) < 8 or size[0] * size[1] > MAX_PIXELS:
            raise PanoOmniError(
                f"--size is {size[0]} x {size[1]}. Sides are at least 8, and the area at most 4096 x 2048."
            )
        rig = replace(rig, size_px=(size[1], size[0]))
    if camera_height:
        if len(camera_height) > 2 or not all(0.1 <= height_m <= 10 for height_m in camera_height):
            raise PanoOmniError("--camera-height takes one height, or the least and the greatest, from 0.1 to 10 m.")
        rig = replace(rig, heights_m=(min(camera_height), max(camera_height)))
    return rig


def chosen_library(kind: SceneKind, meshes: str | None, workers: int) -> tuple[Library, list[str]]:
    """The library that --meshes asks for, and the reason for each mesh that is skipped."""
    if not kind.roles or meshes == "built-in":
        return Library(), []
    if meshes is None and not any(DEBIAN_LIBRARIES.glob("*.sh3f")):
        print("Using built-in shapes. For real meshes, install Debian's sweethome3d-furniture or give --meshes.")
        return Library(), []
    library, skipped = load_library(Path(meshes or DEBIAN_LIBRARIES), kind.roles, workers)
    print(f"Using {sum(map(len, library.entries.values()))} meshes from {meshes or DEBIAN_LIBRARIES}.")
    for split, side in (("training", library), ("validation", replace(library, held_out=True))):
        lacking = [role for role in kind.roles if not any(entry.file for entry in side.choices(role))]
        generated = [role for role in lacking if side.generated_share(role)]
        built_in = [role for role in lacking if role in SHAPES and role not in generated]
        for what, roles in (("Generated furniture stands", generated), ("Built-in shapes stand", built_in)):
            if roles:
                print(f"{what} in where these have no mesh for {split}: {', '.join(roles)}.")
    return library, skipped


def write_credits(library: Library, path: Path) -> None:
    """List each mesh with its split, author and licence."""
    held_out = {entry for role in library.entries for entry in replace(library, held_out=True).choices(role)}
    lines = [
        f"{entry.name} ({role}, {'held out' if entry in held_out else 'training'}): {entry.credit or 'your own'}\n"
        for role, entries in sorted(library.entries.items())
        for entry in entries
    ]
    with atomic_write(path) as partial:
        partial.write_text("".join(lines) or "Built-in shapes only.\n", encoding="utf-8")


def convert(
    target: Target,
    scenes: str,
    frames: Sequence[int],
    layout: str | None = None,
    rig: str | None = None,
    meshes: str | None = None,
    seed: int = 0,
    lat_range: Sequence[float] | None = None,
    size: Sequence[int] | None = None,
    camera_height: Sequence[float] | None = None,
) -> None:
    """Render `frames` scenes for train, val and perhaps test.

    Args:
        target: Where to write.
        scenes: A key of `KINDS`.
        frames: The number of scenes in each split.
        layout: A dataset's name: write its own files under `raw/`, and convert those as the real ones would be.
        rig: A key of `RIGS`, whose `lat_range`, `size` (width, height) and `camera_height` may be replaced.
        meshes: A folder of meshes, or "built-in". By default Debian's, if they are installed.
        seed: Another seed gives other scenes.
    """
    if len(frames) > len(SPLITS) or min(*frames, seed) < 0:
        raise PanoOmniError(
            "--frames takes the counts for train, val and perhaps test. They and --seed must not be negative."
        )
    kind = KINDS[scenes]
    camera_rig = chosen_rig(RIGS[rig or (layout if layout in RIGS else kind.rig)], lat_range, size, camera_height)
    target.refuse_to_spoil(SPLITS, rendered=True)
    library, skipped = chosen_library(kind, meshes, target.workers)
    kind = replace(kind, classes=list(dict.fromkeys([*kind.classes, *library.own_classes])))
    splits = {
        split: [RenderJob(kind, library, camera_rig, seed, split, index) for index in range(count)]
        for split, count in zip(SPLITS, frames, strict=False)
    }
    write_credits(library, target.folder / f"{target.tag}_meshes.txt")
    if layout:
        for reason in skipped:
            print(f"Skipped: {reason}")
        write_stand_in(target, layout, [job for jobs in splits.values() for job in jobs])
    else:
        ids = {name: semantic_ids(library)[name] for name in kind.classes}
        more: dict[str, Any] = {"semantic_ids": ids, "depth_unit_m": kind.depth_unit_m}
        convert_splits(target, f"rendered-{scenes}", kind.classes, splits, rendered=True, skipped=skipped, **more)
