"""`panoomni view`, in Chromium."""

import csv
import io
import json
import os
import pickle
import shlex
import shutil
import signal
import time
from contextlib import contextmanager
from dataclasses import replace
from fractions import Fraction
from urllib.request import urlopen

import av
import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from toy_walk import EAST_M, GREYS, NORTH_M, walk_map, write_walk
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from panoomni.cli.main import main
from panoomni.io.box_table import read_box_table
from panoomni.io.maps import MapObject, read_map
from panoomni.io.video import Video
from panoomni.viz.style import IGNORED_COLOUR
from panoomni.viz.viewer import Viewer
from panoomni.viz.viewer.library import viewable

MARKUP = "<img src=x onerror=document.title='ran'> **bed**"
# WebGL in software would take both cores.
FEW_FRAMES = (
    "requestAnimationFrame = f => setTimeout(() => f(performance.now()), 200); cancelAnimationFrame = clearTimeout"
)
BOX_COLUMNS = ("x_m", "y_m", "z_m", "length_m", "width_m", "height_m", "yaw_deg")
FLAT_PANORAMA = """() => {
    const canvas = Object.assign(document.createElement("canvas"), {width: 1200, height: 600});
    const image = [...document.images].find(one => one.naturalWidth == 1200);
    if (image) canvas.getContext("2d", {willReadFrequently: true}).drawImage(image, 0, 0);
    return canvas.toDataURL("image/jpeg");
}"""
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="module")
def viewer(room_outputs):
    source = next(room_outputs.glob("preds/*.json"))
    record = json.loads(source.read_text())
    record["classes"][record["classes"].index("bed")] = MARKUP
    record["room"] = dict(outline_m=[[-2, -2], [3, -2], [3, 2], [-2, 2]], floor_z_m=-1.4, ceiling_z_m=1.1)
    (renamed := source.with_name("<i>renamed.json.txt")).write_text(json.dumps(record))
    viewer = Viewer([renamed], port=0)
    yield viewer, record
    viewer.close()


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        flags = [*QUIET, "--enable-unsafe-swiftshader"]
        yield (browser := playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags))
        browser.close()


@contextmanager
def page_of(browser, viewer):
    """The viewer's page, which must ask nothing of any other address, and take no class name for markup."""
    page, elsewhere = browser.new_page(viewport=dict(width=1200, height=700), device_scale_factor=0.3), []
    page.add_init_script(FEW_FRAMES)
    page.route(
        lambda url: url.startswith("http") and not url.startswith(viewer.url),
        lambda route: (elsewhere.append(route.request.url), route.abort()),
    )
    expect.set_options(timeout=60_000)
    page.goto(viewer.url)
    try:
        yield page
        assert page.title() != "ran" and not page.locator("img[src=x]").count() and not elsewhere
    finally:
        page.close()


def canvas_of(page):
    return page.locator("canvas[data-engine]").first.bounding_box()


def press(page, name):
    page.get_by_role("button", name=name, exact=True).dispatch_event("click")


def until(page, condition):
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        if condition():
            return
        page.wait_for_timeout(200)
    pytest.fail("The page never got there.")


def test_the_page_shows_the_panorama_the_boxes_and_the_room_and_filters_them(browser, viewer, tmp_path):
    viewer, record = viewer
    scores, beds = record["scores_3d"], record["labels_3d"].count(record["classes"].index(MARKUP))
    with page_of(browser, viewer) as page:
        viewer._flat_panel.visible = False

        def wait_for(what, condition):
            for _ in range(15):
                image = Image.open(io.BytesIO(page.screenshot(clip=canvas_of(page)))).convert("RGB")
                if condition(np.asarray(image)[55:].astype(int)):
                    return image.save(tmp_path / f"{what}.png")
                page.wait_for_timeout(300)
            image.save(tmp_path / "failed.png")
            pytest.fail(f"The page never showed {what}. See {tmp_path}")

        def lit(pixels):
            return (pixels.max(-1) > 45).mean()

        def bed_lines(pixels):
            return (pixels[..., 2] - pixels[..., 0] > 50).sum()  # nothing else is so blue

        shown = page.locator("input:disabled:visible")
        expect(shown).to_have_value(f"{len(scores)} of {len(scores)} objects")
        page.get_by_role("button", name="From above").dispatch_event("click")
        wait_for("everything", lambda pixels: lit(pixels) > 0.6 and bed_lines(pixels) > 5)
        page.get_by_label("Panorama", exact=True).dispatch_event("click")
        page.get_by_label("Floor and walls").dispatch_event("click")
        wait_for("points", lambda pixels: 0.02 < lit(pixels) < 0.5)
        page.get_by_label(MARKUP).dispatch_event("click")
        expect(shown).to_have_value(f"{len(scores) - beds} of {len(scores)} objects")
        wait_for("no bed", lambda pixels: bed_lines(pixels) == 0)
        score = page.locator("input.mantine-NumberInput-input:visible").last
        score.fill("1"), score.press("Enter")
        expect(shown).to_have_value(f"0 of {len(scores)} objects")

        def choose(choice):
            page.get_by_role("combobox", name="Room").dispatch_event("click")
            page.get_by_role("option", name=choice).dispatch_event("click")

        choose("Nothing")
        wait_for("nothing", lambda pixels: lit(pixels) < 0.004)
        page.get_by_label("Floor and walls").dispatch_event("click")
        wait_for("floor", lambda pixels: lit(pixels) > 0.03)
        page.get_by_label("Floor and walls").dispatch_event("click")
        wait_for("no floor", lambda pixels: lit(pixels) < 0.004)
        choose("Gaussians")
        wait_for("Gaussians", lambda pixels: lit(pixels) > 0.03)


def test_a_map_is_corrected_in_the_page_and_becomes_a_dataset(browser, tmp_path):
    (tmp_path / "it's mine").mkdir()
    folder = (out := write_walk(tmp_path / "it's mine")) / "maps/walk.mp4"
    viewer = Viewer(viewable(out), port=0)
    session = viewer.session
    with page_of(browser, viewer) as page:

        def pixel_of(east_m, north_m, z_m):
            """Where a pinhole camera, placed as the page says that its own is, sees a point."""
            camera, canvas = next(iter(viewer.server.get_clients().values())).camera, canvas_of(page)
            ahead = (camera.look_at - camera.position) / np.linalg.norm(camera.look_at - camera.position)
            right = np.cross(ahead, (0, 0, 1)) / np.hypot(*ahead[:2])
            x, y, depth = np.array([right, np.cross(ahead, right), ahead]) @ ((east_m, north_m, z_m) - camera.position)
            focal_px = canvas["height"] / 2 / np.tan(camera.fov / 2)
            middle = np.array([canvas["x"] + canvas["width"] / 2, canvas["y"] + canvas["height"] / 2])
            return middle + focal_px * np.array([x, y]) / depth

        def camera_is_at(*place_m):
            clients = viewer.server.get_clients().values()
            return any(np.allclose(client.camera.position, place_m, atol=0.01) for client in clients)

        def flat_panorama():
            return np.asarray(Image.open(io.BytesIO(urlopen(page.evaluate(FLAT_PANORAMA)).read())))

        def red_columns():
            red, green, blue = flat_panorama()[325:].astype(int).T  # below the captions
            return np.nonzero((red - green > 50) & (green - blue < 15))[0]

        def settle():
            viewer.worker.wait()
            for _ in range(3):
                page.evaluate("new Promise(requestAnimationFrame)")

        def choose(control, option):
            page.get_by_role("combobox", name=control).dispatch_event("click")
            page.get_by_role("option", name=option, exact=True).dispatch_event("click")

        def drag(start_px, end_px):
            settle()
            page.mouse.move(*start_px), page.mouse.down(), page.mouse.move(*end_px, steps=2), page.mouse.up()

        expect(page.get_by_text("Frame 0, at 0.00 s.")).to_be_visible()
        press(page, "From the camera")
        page.locator("input.mantine-NumberInput-input:visible").first.fill("1")
        expect(page.get_by_text("Frame 1, at 0.50 s.")).to_be_visible()
        until(page, lambda: camera_is_at(0, 1, 1.5) and abs(np.median(flat_panorama()) - GREYS[1]) < 4)
        settle()

        page.mouse.click(*pixel_of(-2, 7, 0.5))
        expect(page.get_by_text("Score 0.90. Position ±0.25 m.")).to_be_visible()
        until(page, lambda: 37 in page.locator("img").evaluate_all("all => all.map(one => one.naturalWidth)"))
        on_arrow = np.array([50, 0])
        drag(pixel_of(-2, 7, 0.5) + on_arrow, pixel_of(-3, 7, 0.5) + on_arrow)
        until(page, lambda: abs(session.selected.box[0] - (EAST_M - 3)) < 0.05)
        # Its centre is now 6 m ahead and 3 m to the left, which is 26.6 degrees.
        until(page, lambda: abs(red_columns().mean() / 1200 - 0.426) < 0.01)

        choose("Handles", "Resize")
        until(page, lambda: viewer.server.scene.get_handle_by_name("/handle/front").visible)
        drag(pixel_of(-2, 7, 0.5) + on_arrow / 2, pixel_of(-1, 7, 0.5) + on_arrow / 2)
        until(page, lambda: abs(session.selected.box[3] - 3) < 0.1)
        press(page, "Undo")
        expect(page.get_by_label("Length (m)")).to_have_value("2")

        page.get_by_label("Width (m)").fill("0")
        expect(page.get_by_text("A size must be")).to_be_visible()
        page.get_by_label("Width (m)").press_sequentially(".75")
        until(page, lambda: session.selected.box[4] == 0.75)  # the page sends only one input in 50 ms
        page.get_by_label("Yaw (deg)").fill("30")
        until(page, lambda: session.selected.box[6] > 0.5)
        new_class = page.get_by_text("New class", exact=True).locator("xpath=following::input[1]")
        new_class.fill("=" + MARKUP)
        press(page, "Use the new class")
        until(page, lambda: session.selected.name == "=" + MARKUP)

        press(page, "Add a box")
        expect(page.get_by_text("click the ground")).to_be_visible()
        new_class.fill("Crate")
        press(page, "Use the new class")
        expect(page.get_by_role("combobox", name="Class")).to_have_value("crate")
        page.mouse.click(*pixel_of(1, 6, 0))
        expect(page.get_by_role("combobox", name="Object")).to_have_value("#4 crate")

        choose("Object", "#2 lamp")
        expect(page.get_by_text("Frame 3, at 1.50 s.")).to_be_visible()
        page.evaluate("document.activeElement.blur()")
        page.keyboard.press("Delete")
        page.get_by_label("person", exact=True).dispatch_event("click")
        expect(page.get_by_text("The table keeps the boxes that the filters hide: 1.")).to_be_visible()

        choose("File", "walk.mp4")
        expect(page.get_by_text("This image is not checked")).to_be_visible()
        press(page, "These boxes are right")
        expect(page.get_by_text("This image is checked")).to_be_visible()
        choose("File", "Map of walk.mp4")
        expect(page.get_by_role("button", name="These boxes are right")).to_be_hidden()

        (folder / "boxes.csv").write_text("another viewer's")
        press(page, "Save")
        expect(page.get_by_text("Not saved. Another viewer")).to_be_visible()
        press(page, "Save over them, and keep theirs as a backup")
        command = page.get_by_text("panoomni convert custom").text_content()
    assert viewer.close() == ([], True) and (folder / "boxes.1.csv").read_text() == "another viewer's"

    assert [(one.frame, one.names) for one in read_box_table(out / "boxes.csv")] == [(0, ["sofa", "lamp"])]
    with (folder / "boxes.csv").open(encoding="utf-8-sig") as file:
        rows = {(int(row["frame"]), int(row["id"])): row for row in csv.DictReader(file)}
    assert rows.keys() == {(frame, number) for frame in range(4) for number in (1, 3, 4)} - {(0, 3)}
    for frame in range(4):
        sofa, crate = ([float(rows[frame, number][key]) for key in BOX_COLUMNS] for number in (1, 4))
        assert sofa == pytest.approx([7 - frame, 3, -1, 2, 0.75, 1, -60], abs=0.05)
        assert crate[:6] == pytest.approx([6 - frame, -1, -1, 1, 1, 1], abs=0.1)
    assert rows[0, 1]["class"] == "'=" + MARKUP
    assert read_map(folder / "corrected.json").objects[0].box[1] == pytest.approx(NORTH_M + 7, abs=1e-3)
    assert main([*shlex.split(command)[1:], "--out-dir", str(tmp_path / "data"), "--workers", "1"]) == 0
    infos = pickle.loads((tmp_path / "data/custom_infos_train.pkl").read_bytes())
    assert set(infos["metainfo"]["categories"]) == {"=" + MARKUP, "crate", "person"}


def test_an_open_video_gives_each_frame_in_any_order(tmp_path):
    write_walk(tmp_path)
    with Video(tmp_path / "walk.mp4") as video:
        for index in (1, 2, 2, 3, 0, 2, 1, 0, 3):
            assert np.median(video.frame_at(index / 2).load(64).rgb) == pytest.approx(GREYS[index], abs=4)


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.mp4", "h264", {"x264-params": "open-gop=1:keyint=8:b-adapt=0:scenecut=0"}),
        ("a.avi", "h264", {"x264-params": "keyint=8:b-adapt=0:scenecut=0"}),
        ("a.avi", "mpeg4", {"bf": "2", "qmax": "2", "qmin": "1"}),
    ],
)
def test_frames_that_are_stored_out_of_order_have_their_own_times(tmp_path, name, codec, options):
    with av.open(str(tmp_path / name), "w") as file:
        stream = file.add_stream(codec, Fraction(10), options, width=64, height=32)
        for index in range(25):
            file.mux(stream.encode(av.VideoFrame.from_ndarray(np.full((32, 64, 3), 10 * index, np.uint8), "rgb24")))
        file.mux(stream.encode())
    with Video(tmp_path / name) as video:
        assert [frame.time_s for frame in video] == pytest.approx(np.arange(25) / 10)
    with Video(tmp_path / name) as video:
        for index in (*range(24, -1, -1), *range(25)):
            assert np.median(video.frame_at(index / 10).load(64).rgb) == pytest.approx(10 * index, abs=4)


def test_a_grey_box_is_one_that_is_saved_as_ignored(tmp_path):
    folder = write_walk(tmp_path) / "maps/walk.mp4"
    added = [
        MapObject(4, "in the open", (EAST_M + 4, NORTH_M, 0.5, 1, 1, 1, 0)),
        MapObject(5, "round a corner", (EAST_M + 30, NORTH_M, 0.5, 1, 1, 1, 0)),
        MapObject(6, "far away", (EAST_M + 300, NORTH_M, 5, 9, 9, 9, 0)),
    ]
    replace(walk_map(), objects=(*walk_map().objects, *added)).save(folder / "map.json")
    viewer = Viewer([folder], port=0)
    viewer.worker.submit(viewer.view.look, False)
    viewer.worker.wait()
    greyed = {one.member.name: one.colour == IGNORED_COLOUR for one in viewer.view.shown}
    viewer.session.document.save()
    viewer.close()
    first, *_ = read_box_table(folder / "boxes.csv")
    assert greyed == dict(zip(first.names, first.ignored, strict=True))
    assert greyed == {"sofa": False, "lamp": False, "in the open": False, "round a corner": True}


def test_each_record_of_a_video_is_shown_on_its_own_frame(turning_video, room, tmp_path):
    assert main(["detect", str(turning_video), "--model", "panogsdet", "--every", "4", "--out-dir", str(tmp_path)]) == 0
    for path in viewable(tmp_path):
        viewer = Viewer([path], port=0)
        for step, frame in enumerate((0, 4)):
            viewer.worker.submit(viewer.session.go_to, step)
            viewer.worker.wait()
            assert np.abs(viewer.view.surroundings.rgb.astype(int) - np.roll(room, 170 * frame, 1)).mean() < 4
        viewer.close()


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_stopping_it_saves_the_corrections(tmp_path, monkeypatch, capsys, stop):
    out, viewers, start = write_walk(tmp_path), [], Viewer.__init__
    monkeypatch.setattr(Viewer, "__init__", lambda *given: viewers.append(given[0]) or start(*given))

    def user(_):
        viewers[0].worker.submit(viewers[0].session.select, 2)
        viewers[0].worker.submit(viewers[0].session.delete)
        os.kill(os.getpid(), stop)

    monkeypatch.setattr("webbrowser.open", user)
    assert main(["view", str(out), "--port", "0"]) == 0
    assert [one.id for one in read_map(out / "maps/walk.mp4/corrected.json").objects] == [1, 3]
    assert "Saved 2 objects" in capsys.readouterr().out


def test_it_listens_on_loopback_and_answers_only_its_own_page(viewer):
    assert viewer[0].server.get_host() == "127.0.0.1"
    address = viewer[0].url.replace("http", "ws")
    for origin in ("https://example.com", "http://localhost.example.com"):
        with pytest.raises(InvalidStatus, match="403"):
            connect(address, origin=origin, proxy=None)


@pytest.mark.parametrize(("content", "message"), [(None, "no result at"), ("[1]", "not a whole result"), ("", "empty")])
def test_what_is_no_result_is_refused(tmp_path, capsys, content, message):
    if content is not None:
        (tmp_path / "a.json").write_text(content)
    assert main(["view", str(tmp_path / "a.json")]) == 1
    assert message in capsys.readouterr().err
