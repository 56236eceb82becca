"""The page: what is open, the filters, and saving."""

import os
import shlex
import subprocess
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from panoomni.errors import PanoOmniError
from panoomni.io.tables import printable
from panoomni.viz.viewer.editor import Editor
from panoomni.viz.viewer.library import Library
from panoomni.viz.viewer.saving import ChangedElsewhereError
from panoomni.viz.viewer.server import Worker, guarded_server, paragraphs
from panoomni.viz.viewer.session import Session
from panoomni.viz.viewer.surroundings import CLOUDS
from panoomni.viz.viewer.view import FIELD_OF_VIEW_DEG, View

_WARNING, _CODE = "color: #ff9a8a", "font-family: monospace; user-select: all"


def convert_command(table: Path) -> str:
    """The command that turns a saved table into a dataset, quoted for this system's shell."""
    words = ["panoomni", "convert", "custom", "--labels", os.path.abspath(table)]
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


class Viewer:
    """Serves `paths`, which are result files and the folders of maps, until `close`.

    Args:
        image: The photo or video of the one result or map, in place of the `source` that it names.
        port: The first to try.
    """

    def __init__(self, paths: Sequence[Path], image: Path | None = None, port: int = 8080) -> None:
        self._library = Library(paths, image)
        self._name = next(iter(self._library.paths))
        self.session = Session(self._library.open(self._name))
        self.server = guarded_server(port)
        self.url = f"http://127.0.0.1:{self.server.get_port()}"
        self.worker, self.view = Worker(self._draw, self._report), View(self.server, self.session)
        self._ticks: dict[str, Any] = {}
        self._saved, self._failure, self._problem, self._is_disputed = "", "", "", False
        self._add_controls()
        self.worker.submit(self._open, self._name)
        self.worker.wait()

    def close(self) -> tuple[list[str], bool]:
        """Stop serving, and save what is unsaved. Returns sentences on that, and whether all is now saved."""
        self.worker.stop()
        self.server.stop()
        self.view.surroundings.close()
        return self._library.close(), not self._library.unsaved()

    def _add_controls(self) -> None:
        gui: Any = self.server.gui  # its handles are typed as read-only
        worker, session = self.worker, self.session
        gui.configure_theme(dark_mode=True, show_logo=False, show_share_button=False)
        gui.main_panel.dock_right()
        self._file = gui.add_dropdown("File", list(self._library.paths))
        self._time = gui.add_slider("Time", 0, 1, 1, 0)
        self._notes, self._problems = gui.add_html(""), gui.add_html("")
        worker.on_input(self._file, self._open)
        worker.on_input(self._time, lambda step: session.go_to(int(step)))
        worker.on_press(gui.add_button("From the camera").on_click, partial(self.view.look, above=False))
        worker.on_press(gui.add_button("From above").on_click, partial(self.view.look, above=True))
        worker.on_input(gui.add_slider("Field of view", 10, 120, 1, FIELD_OF_VIEW_DEG), self.view.zoom)
        with gui.add_folder("Corrections"):
            self._add_saving(gui)
        with gui.add_folder("Show"):
            self._add_filters(gui)
        self._classes = gui.add_folder("Classes")
        panel, self._flat_panel = gui.add_panel(), gui.add_panel()
        with panel.add_tab("Box"):
            self._editor = Editor(self.server, worker, session, self.view)
        with self._flat_panel.add_tab("Flat panorama"):
            self._flat = gui.add_image(np.zeros((1, 1, 3), np.uint8), format="jpeg", jpeg_quality=85)
        panel.dock_left()
        self._flat_panel.float(x=10, y=10, width=440)  # over the sky, since objects stand on the ground
        for label, key, modifier, action in (
            ("Save", "S", "cmd/ctrl", self._save),
            ("Undo", "Z", "cmd/ctrl", session.undo),
            ("Redo", "Z", "cmd/ctrl+shift", partial(session.undo, redo=True)),
            ("Delete the selected box", "delete", None, session.delete),
        ):
            command = gui.add_command(label, hotkey=key, modifier=modifier)
            worker.on_press(command.on_trigger, action)

    def _add_saving(self, gui: Any) -> None:
        session = self.session

        def button(label: str, action: Any, **look: Any) -> Any:
            added = gui.add_button(label, **look)
            self.worker.on_press(added.on_click, action)
            return added

        self._undo, self._redo = button("Undo", session.undo), button("Redo", partial(session.undo, redo=True))
        self._accept = button("These boxes are right", session.accept)
        button("Use detect's boxes", session.revert)
        self._keep_shown = button("Delete the hidden boxes", session.keep_shown)
        button("Save", self._save, color="green")
        self._saving = gui.add_html("")
        self._overrule = button("Save over them, and keep theirs as a backup", partial(self._save, True), color="red")

    def _add_filters(self, gui: Any) -> None:
        self._count = gui.add_text("Shown", "", disabled=True)
        score = gui.add_slider("Least score", 0.0, 1.0, 0.01, 0.0)
        self._backdrop = gui.add_checkbox("Panorama", True)
        self._cloud = gui.add_dropdown("Room", CLOUDS, initial_value="Points")
        self._walls = gui.add_checkbox("Floor and walls", True)
        self._captions = gui.add_checkbox("Captions", True)
        self.worker.on_input(score, partial(setattr, self.session, "least_score"))
        for control in (self._backdrop, self._cloud, self._walls, self._captions):
            self.worker.on_input(control)

    def _report(self, problem: str) -> None:
        self._problem = problem
        self._problems.content = paragraphs([self.view.problem, problem], _WARNING)

    def _open(self, name: str) -> None:
        document = self._library.open(name)
        if (document.object_map is None) != (self.session.document.object_map is None) or name == self._name:
            self.view.above = document.object_map is not None
        self._name = name
        self.session.open(document)
        self.view.look(self.view.above)

    def _tick(self, name: str, is_shown: bool) -> None:
        (self.session.hidden_names.discard if is_shown else self.session.hidden_names.add)(name)

    def _save(self, overrule: bool = False) -> None:
        current, said, failures = self.session.document.corrections, [], []
        self._saving.content, self._is_disputed = paragraphs(["Saving..."]), False
        self.session.document.end_gesture()
        unsaved = self._library.unsaved()
        # A map can be accepted as it is. With nothing to save anywhere, the current table says why.
        is_wanted = current not in unsaved and (self.session.document.object_map is not None or not unsaved)
        for corrections in [*unsaved, *[current] * is_wanted]:
            try:
                said.append(corrections.save(overrule))
            except (PanoOmniError, OSError) as error:
                self._is_disputed |= isinstance(error, ChangedElsewhereError)
                failures.append(f"Not saved. {error}")
        self._saved, self._failure = " ".join(said), " ".join(failures)

    def _draw_saving(self) -> None:
        session, document, unsaved = self.session, self.session.document, self._library.unsaved()
        corrections = document.corrections
        hidden = sum(not session.is_shown(one) for one in corrections.kept())
        state = [
            f"There are unsaved corrections for {', '.join(str(one.table) for one in unsaved)}." * bool(unsaved),
            self._saved * (not unsaved or bool(self._failure)),
            f"The table keeps the boxes that the filters hide: {hidden}." * bool(hidden),
        ]
        content = paragraphs([self._failure], _WARNING) + paragraphs(state)
        if corrections.table.exists() and not corrections.is_unsaved:
            content += paragraphs(["To make a dataset of it, run:"]) + paragraphs(
                [convert_command(corrections.table)], _CODE
            )
        self._saving.content, self._overrule.visible = content, self._is_disputed
        self._undo.disabled, self._redo.disabled = not document.can_undo(), not document.can_undo(redo=True)
        self._accept.visible = document.object_map is None
        self._keep_shown.visible = len(session.shown) < len(session.objects)

    def _draw_filters(self) -> None:
        session, names = self.session, {one.name for one in self.session.objects}
        for name in sorted(names - self._ticks.keys()):
            with self._classes:
                self._ticks[name] = self.server.gui.add_checkbox(printable(name), True)
            self.worker.on_input(self._ticks[name], partial(self._tick, name))
        for name, tick in self._ticks.items():
            self.worker.show(tick, name not in session.hidden_names)
        self._count.value = f"{len(session.shown)} of {len(session.objects)} objects"
        self._cloud.visible = self.view.surroundings.has_clouds
        self._walls.visible = self.view.surroundings.room is not None

    def _place(self) -> str:
        if (record := self.view.surroundings.record) is None or self.session.document.count == 1:
            return ""
        if "frame" in record.values:
            return f"Frame {record.values['frame']}, at {record.values.get('time_s', 0):.2f} s."
        return printable(Path(record.values.get("source", "")).name)

    def _draw(self) -> None:
        session, document = self.session, self.session.document
        self.view.draw(self._backdrop.value, self._walls.value, self._cloud.value, self._captions.value)
        self._time.max, self._time.visible = max(document.count - 1, 1), document.count > 1
        self.worker.show(self._time, session.step)
        self.worker.show(self._file, self._name)
        self._notes.content = paragraphs([self._place(), *document.notes(session.step)])
        self._report(self._problem)
        self._editor.draw()
        self._draw_filters()
        self._draw_saving()
        if (flat := self.view.flat_panorama()) is not None:
            self._flat.image = np.array(flat)
        self._flat.visible = flat is not None
