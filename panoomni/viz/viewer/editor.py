"""The panel in which one object is selected and corrected."""

import math
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import viser
from PIL import Image

from panoomni.io.maps import Box, MapObject
from panoomni.io.tables import printable
from panoomni.viz.viewer.handles import MODES, Handles
from panoomni.viz.viewer.outlines import picked
from panoomni.viz.viewer.server import Worker, paragraphs
from panoomni.viz.viewer.session import Session
from panoomni.viz.viewer.view import View

_NUMBERS = ("x (m)", "y (m)", "z (m)", "Length (m)", "Width (m)", "Height (m)", "Yaw (deg)")
_NOTHING, _FIRST_CLASS = "None", "object"
_CROP_PX = (480, 240)


def _as_numbers(box: Box) -> list[float]:
    return [*(round(value, 2) for value in box[:6]), round(math.degrees(math.remainder(box[6], math.tau)), 1)]


def _described(one: MapObject, is_there: bool) -> list[str]:
    facts = [f"Score {one.score:.2f}."]
    if one.position_std_m is not None:
        facts.append(f"Position ±{one.position_std_m:.2f} m.")
    if one.trail:
        speed = f" at {math.hypot(*one.velocity_m_s):.1f} m/s" if one.velocity_m_s else ""
        facts.append(f"It moves{speed}, and a correction shifts its whole trail.")
    return [" ".join(facts), "It was not followed at this time." * (not is_there)]


class Editor:
    """Its controls go into the container that is current."""

    def __init__(self, server: viser.ViserServer, worker: Worker, session: Session, view: View) -> None:
        self._worker, self._session, self._view = worker, session, view
        self._ids: dict[str, int] = {}
        self._names: dict[str, str] = {}
        self._name, self._is_adding, self._last_place = "", False, 0
        self._crop_file: Path | None = None
        self._drawn: object = None
        gui: Any = server.gui  # its handles are typed as read-only
        self._list = gui.add_dropdown("Object", [_NOTHING])
        stepper = gui.add_button_group("Go to", ("Previous", "Next"))
        self._crop = gui.add_image(np.zeros((1, 1, 3), np.uint8), format="jpeg", visible=False)
        self._facts = gui.add_html("")
        self._class = gui.add_dropdown("Class", [_FIRST_CLASS])
        self._typed = gui.add_text("New class", "")
        self._name_it = gui.add_button("Use the new class", visible=False)
        self._mode = gui.add_dropdown("Handles", MODES)
        self._numbers = [gui.add_number(label, 0.0, step=0.1 if "deg" in label else 0.01) for label in _NUMBERS]
        self._add, self._delete = gui.add_button("Add a box"), gui.add_button("Delete")
        self._handles = Handles(
            server.scene,
            worker,
            lambda box: session.set_box(view.to_world(box), "drag"),
            lambda: session.document.end_gesture(),
        )
        worker.on_input(self._list, lambda label: self._visit(self._ids.get(label)))
        worker.on_event(stepper.on_click, lambda event: self._step(1 if event.target.value == "Next" else -1))
        worker.on_input(self._class, lambda label: self._relabel(self._names.get(label, label)))
        for control in (self._typed, self._mode):
            worker.on_input(control)
        for index, control in enumerate(self._numbers):
            worker.on_input(control, partial(self._type, index))
        worker.on_press(self._name_it.on_click, self._take_new_class)
        worker.on_press(self._add.on_click, self._toggle_adding)
        worker.on_press(self._delete.on_click, session.delete)
        worker.on_event(server.scene.on_click(), lambda event: self._click(event.ray_origin, event.ray_direction))

    def _visit(self, number: int | None) -> None:
        self._session.select(number, visit=True)
        if number is not None and not self._view.above:
            self._view.look(above=False)

    def _step(self, way: int) -> None:
        ids, selected_id = [one.id for one in self._session.shown], self._session.selected_id
        # After a deletion, the next object has taken the deleted one's place.
        place = ids.index(selected_id) + way if selected_id in ids else self._last_place - (way < 0)
        self._visit(ids[place % len(ids)] if ids else None)

    def _relabel(self, name: str) -> None:
        self._name = name
        self._session.document.colour(name)
        self._session.relabel(name)

    def _take_new_class(self) -> None:
        self._relabel(self._session.class_named(self._typed.value))
        self._typed.value = ""

    def _toggle_adding(self) -> None:
        self._is_adding = not self._is_adding
        self._session.select(None)

    def _type(self, index: int, value: float) -> None:
        session = self._session
        if (one := session.selected) is None or (box := one.box_at(session.step)) is None:
            return
        typed = np.array(box)
        typed[index] = math.radians(value) if index == 6 else value
        try:
            session.set_box(tuple(typed.tolist()), index)
        finally:  # "0" may be the start of "0.5", so the field is not put right under the user's fingers
            now = (session.selected or one).box_at(session.step) or box
            self._worker.assume(self._numbers[index], _as_numbers(now)[index])

    def _click(self, start_m: tuple[float, ...], direction: tuple[float, ...]) -> None:
        session = self._session
        if self._is_adding:
            self._is_adding = False
            session.add(self._name, (start_m + self._view.origin_m).tolist(), direction)
        elif ids := picked(self._view.shown, start_m, direction):  # another click takes the next box on the ray
            session.select(
                ids[(ids.index(session.selected_id) + 1) % len(ids)] if session.selected_id in ids else ids[0]
            )
        else:
            session.select(None)

    def _draw_crop(self, file: Path | None) -> None:
        if file != self._crop_file:
            self._crop_file, self._crop.visible = file, False
            if file is not None:
                with suppress(OSError), Image.open(file) as image:  # the map is whole without its crops
                    image.thumbnail(_CROP_PX)
                    self._crop.image, self._crop.visible = np.array(image.convert("RGB")), True

    @staticmethod
    def _offer(control: Any, options: list[str]) -> None:
        if list(control.options) != options:
            control.options = options

    def draw(self) -> None:
        """Bring the panel and the handles up to date."""
        session, worker, one = self._session, self._worker, self._session.selected
        box = one.box_at(session.step) if one else None
        if (drawn := (session.document, session.step, session.selected_id)) != self._drawn:
            self._drawn = drawn
            for control in self._numbers:
                worker.assume(control, None)
        self._ids = {f"#{each.id} {printable(each.name)}": each.id for each in session.shown}
        self._offer(self._list, [_NOTHING, *self._ids])
        worker.show(self._list, f"#{one.id} {printable(one.name)}" if one else _NOTHING)
        if one is not None:
            self._name, self._last_place = one.name, list(self._ids.values()).index(one.id)
        self._name = self._name or next(iter(session.document.colours), _FIRST_CLASS)
        self._names = {printable(name): name for name in sorted({self._name, *session.document.colours})}
        self._offer(self._class, list(self._names))
        worker.show(self._class, printable(self._name))
        self._name_it.visible = bool(self._typed.value)
        prompt = "Choose its class, and click the ground where it stands." if self._is_adding else "Click a box."
        self._facts.content = paragraphs(_described(one, box is not None) if one else [prompt])
        self._add.label = "Cancel adding" if self._is_adding else "Add a box"
        self._draw_crop(session.document.crop(one) if one else None)
        self._delete.visible, self._mode.visible = one is not None, box is not None
        for index, control in enumerate(self._numbers):
            if box is not None:
                worker.show(control, _as_numbers(box)[index])
            control.visible = box is not None
        self._handles.show(box and self._view.to_scene(box), self._mode.value)
