"""The meshes that scenes are furnished with, and the fixed set of them that training never sees."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.random import Generator

from panoomni.data.converters.driver import run_jobs
from panoomni.data.render.builtin import SHAPES, VARIANTS, builtin_mesh
from panoomni.data.render.furniture import GENERATORS, generate
from panoomni.data.render.mesh import Mesh
from panoomni.data.render.mesh_files import MESH_SUFFIXES, MeshSource, catalogue_sources, load_prepared
from panoomni.data.render.roles import ROLES
from panoomni.data.render.textures import repainted
from panoomni.errors import PanoOmniError
from panoomni.paths import cache_dir

DEBIAN_LIBRARIES = Path("/usr/share/sweethome3d/furniture")
_HELD_OUT_EVERY = 4
_GENERATED_SHARE = 0.6  # at the least
_SHARE_PER_MESH = 0.05


@dataclass(frozen=True)
class Entry:
    """A prepared mesh. With no `file` it is a built-in shape."""

    name: str
    file: Path | None = None
    elevation_m: float = 0.0
    credit: str = ""

    @property
    def is_own(self) -> bool:
        """Whether it is one of the user's mesh files. Every mesh from a .sh3f library has a credit."""
        return self.file is not None and not self.credit


@dataclass(frozen=True)
class Prop:
    """A mesh that is ready to place, what it is in the labels, its source's name, and its height off the floor."""

    mesh: Mesh
    kind: str
    name: str
    elevation_m: float = 0.0


def _side(entries: Sequence[Entry], held_out: bool) -> list[Entry]:
    """Every fourth entry, in the order of a hash of the names, is held out. A lone entry is not."""
    ordered = sorted(entries, key=lambda entry: hashlib.sha256(entry.name.encode()).digest())
    return [entry for rank, entry in enumerate(ordered) if (rank % _HELD_OUT_EVERY == 1) == held_out]


@dataclass(frozen=True)
class Library:
    """Entries by role, and whether scenes draw on the held-out ones or on the others."""

    entries: Mapping[str, Sequence[Entry]] = field(default_factory=dict)
    held_out: bool = False

    @property
    def own_classes(self) -> list[str]:
        """The user's classes that are not among the built-in roles."""
        return sorted(set(self.entries) - set(ROLES))

    def choices(self, role: str) -> list[Entry]:
        """The meshes for `role`, or its built-in shapes if there are none."""
        built_in = [Entry(f"built-in/{role}/{variant}") for variant in range(VARIANTS * (role in SHAPES))]
        return _side(self.entries.get(role, ()), self.held_out) or _side(built_in, self.held_out)

    def generated_share(self, role: str) -> float:
        """The share of draws for `role` that are generated furniture. It is larger where there are few meshes.

        Held-out scenes, and those of built-in shapes alone, get none unless they have nothing else for the role. Nor
        does a role for which the user gave mesh files.
        """
        if role not in GENERATORS:
            return 0.0
        if self.held_out or not self.entries or any(entry.is_own for entry in self.entries.get(role, ())):
            return float(not self.choices(role))
        return max(_GENERATED_SHARE, 1 - _SHARE_PER_MESH * len(_side(self.entries.get(role, ()), held_out=False)))

    def draw(self, role: str, rng: Generator, like: str = "") -> Prop:
        """A random mesh for `role`: a generated one, or an entry that is a little resized and perhaps repainted.

        Entries and styles whose names match the pattern `like` come first.
        """
        if (share := self.generated_share(role)) and rng.random() < share:
            mesh, elevation_m = generate(role, rng, like)
            return Prop(mesh, ROLES[role].kind, f"generated/{role}", elevation_m)
        choices = self.choices(role)
        choices = [entry for entry in choices if re.search(like, entry.name)] or choices
        entry, spec = choices[rng.integers(len(choices))], ROLES.get(role)
        mesh = load_prepared(entry.file) if entry.file else builtin_mesh(role, int(entry.name.rpartition("/")[2]))
        spread = 0.02 if spec and spec.finish in ("lacquer", "clothes") else 0.05
        scale = np.exp(spread * (rng.standard_normal() + rng.standard_normal(3)).clip(-3, 3))
        mesh = repainted(mesh, spec.finish if spec else "", rng).moved(np.diag(scale))
        return Prop(mesh, spec.kind if spec else role, entry.name, entry.elevation_m)


def _find_sources(folder: Path, skipped: list[str]) -> list[MeshSource]:
    sources = []
    for path in sorted(folder.rglob("[!.]*")):
        parts = path.relative_to(folder).parts
        if path.suffix.lower() == ".sh3f":
            try:
                sources += catalogue_sources(path)
            except PanoOmniError as error:
                skipped.append(str(error))
        elif path.suffix.lower() in MESH_SUFFIXES and len(parts) > 1:
            role = parts[0].lower()
            sources.append(MeshSource("/".join(parts), "table_lamp" if role == "lamp" else role, path.resolve()))
        elif path.suffix.lower() in MESH_SUFFIXES:
            skipped.append(f"The mesh {path} has no class. Put it in a sub-folder that is named for one.")
    return sources


def load_library(folder: Path, roles: Collection[str], workers: int) -> tuple[Library, list[str]]:
    """The meshes for `roles`, and of the user's own classes, in `folder`; and the reason for each that is skipped.

    The folder holds Sweet Home 3D libraries, or sub-folders of mesh files that are named for their role or class.
    """
    skipped, entries, prepared = list[str](), defaultdict(list), cache_dir() / "meshes"
    sources = [one for one in _find_sources(folder, skipped) if one.role in roles or one.role not in ROLES]
    for source, outcome in zip(sources, run_jobs(sources, prepared, workers, "mesh"), strict=True):
        skipped += outcome.skipped
        if outcome.record:
            entries[source.role].append(
                Entry(source.name, prepared / outcome.record["file"], source.elevation_m, source.credit)
            )
    if not entries:
        raise PanoOmniError(
            " ".join([f"{folder} holds no usable .sh3f library or CLASS/NAME.glb mesh for these scenes.", *skipped[:3]])
        )
    library = Library(dict(entries))
    if lone := [name for name in library.own_classes if len(entries[name]) < 2]:
        raise PanoOmniError(
            f"{folder / lone[0]} has one mesh. Add another, so that validation has one that training lacks."
        )
    return library, skipped
