"""`panoomni view`, in Chromium."""

import io
import json
import shutil

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from panoomni.cli.main import main
from panoomni.viz import viewer as viewing
from panoomni.viz.viewer import Viewer

MARKUP = "<img src=x onerror=document.title='ran'> **bed**"
# WebGL in software would take both cores.
FEW_FRAMES = (
    "requestAnimationFrame = f => setTimeout(() => f(performance.now()), 200); cancelAnimationFrame = clearTimeout"
)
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
    viewer.server.stop()


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")
def test_the_page_shows_the_panorama_the_boxes_and_the_room_and_filters_them(viewer, tmp_path):
    viewer, record = viewer
    scores, beds = record["scores_3d"], record["labels_3d"].count(record["classes"].index(MARKUP))
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=[*QUIET, "--enable-unsafe-swiftshader"]
        )
        page, elsewhere = browser.new_page(viewport=dict(width=900, height=560), device_scale_factor=0.3), []
        page.add_init_script(FEW_FRAMES)
        page.route(
            lambda url: url.startswith("http") and not url.startswith(viewer.url),
            lambda route: (elsewhere.append(route.request.url), route.abort()),
        )
        expect.set_options(timeout=60_000)
        page.goto(viewer.url)

        def wait_for(what, condition):
            for _ in range(15):
                image = Image.open(io.BytesIO(page.screenshot())).convert("RGB")
                if condition(np.asarray(image)[55:, :165].astype(int)):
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
        page.get_by_label("Panorama").dispatch_event("click")
        page.get_by_label("Floor and walls").dispatch_event("click")
        wait_for("points", lambda pixels: 0.02 < lit(pixels) < 0.5)
        page.get_by_label(MARKUP).dispatch_event("click")
        expect(shown).to_have_value(f"{len(scores) - beds} of {len(scores)} objects")
        wait_for("no bed", lambda pixels: bed_lines(pixels) == 0)
        score = page.locator("input.mantine-NumberInput-input:visible")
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
        assert page.title() != "ran" and not page.locator("img[src=x]").count() and not elsewhere
        browser.close()


def test_each_record_of_a_video_is_shown_on_its_own_frame(turning_video, room, tmp_path, monkeypatch):
    assert main(["detect", str(turning_video), "--model", "panogsdet", "--every", "4", "--out-dir", str(tmp_path)]) == 0
    shown, sphere = [], viewing._sphere
    monkeypatch.setattr(viewing, "_sphere", lambda rgb, *rest: shown.append(rgb) or sphere(rgb, *rest))
    viewer = Viewer(list(tmp_path.glob("preds/*.jsonl")), port=0)
    viewer._record.value = 1
    viewer.server.stop()
    for rgb, frame in zip((shown[0], shown[-1]), (0, 4), strict=True):
        assert np.abs(rgb.astype(int) - np.roll(room, 170 * frame, 1)).mean() < 4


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
