"""A live source, on a real RTSP stream that the tests serve themselves. The model is a tiny one of 0.3.0's."""

import itertools
import json
import os
import signal
import socket
import sys
import threading
import time
import traceback
from contextlib import closing

import numpy as np
import pytest
from helpers import ROOT
from PIL import Image
from rtsp_camera import PASSWORD, RtspCamera, rtp_packets

from panoomni import Detector, PanoOmniError
from panoomni.cli.main import main
from panoomni.io.live import LiveSource, _Pace
from panoomni.io.live_address import LiveAddress
from panoomni.io.results import Objects

RELEASES, MODEL, RATE = ROOT / "tests/releases", "0.3.0/circular_no_query.safetensors", 20
FLAGS = ["--model", MODEL, "--lat-range", "-40", "20", "--score-thr", "0", "--pitch", "0"]
CAMERA = dict(lat_range_deg=(-40, 20), pitch_deg=0)


@pytest.fixture(scope="module", autouse=True)
def beside_the_model():
    """It names its networks by relative paths."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(RELEASES)
        yield


@pytest.fixture(scope="module")
def frames():
    """Twenty seconds of one scene. The grey of a corner counts the frames."""
    image = np.array(Image.open(next(RELEASES.glob("0.3.0/shapes/panoramas/*"))).resize((384, 64)))
    images = np.repeat(image[None], 20 * RATE, 0)
    images[:, :16, :16] = 8 * (np.arange(len(images)) % 32)[:, None, None, None]
    return rtp_packets(images, RATE)


@pytest.fixture(scope="module")
def detector(beside_the_model):
    return Detector(MODEL, "cpu", 0)


def test_a_slow_robot_gets_the_newest_frame_and_closing_frees_the_source(detector, frames):
    with RtspCamera(frames, RATE) as camera:
        with closing(detector.stream(camera.url, **CAMERA)) as stream:
            results = []
            for result in itertools.islice(stream, 5):
                assert result.latency_s == pytest.approx(time.monotonic() - camera.sent_s[result.frame], abs=0.4)
                time.sleep(0.5)
                results.append((result, len(camera.sent_s) - 1))
        assert camera.left.wait(3) and len(camera.sent_s) < len(frames)
    for (before, newest), (result, _) in itertools.pairwise(results):
        assert result.frame >= newest - 4
        assert result.dropped == result.frame - before.frame - 1 > 0
        assert result.photo.rgb[:8, :8].mean() == pytest.approx(8 * (result.frame % 32), abs=3)
        assert result.time_s == pytest.approx(result.frame / RATE, abs=0.2)
        assert set(result.track_ids) & set(before.track_ids)


def test_standard_output_holds_only_records(frames, capfd, monkeypatch):
    run = Detector.run
    monkeypatch.setattr(Detector, "run", lambda *given, **named: print("a library's chatter") or run(*given, **named))
    with RtspCamera(frames[:30], RATE) as camera:
        assert main(["detect", camera.url, *FLAGS]) == 0
    out, err = capfd.readouterr()
    records = [json.loads(line) for line in out.splitlines()]
    assert sum(1 + one["dropped"] for one in records) == records[-1]["frame"] + 1 >= 29
    assert all(len(Objects.from_json(one)) == len(one["track_ids"]) > 0 and one["latency_s"] > 0 for one in records)
    assert "ended" in err and PASSWORD not in out + err and not (RELEASES / "outputs").exists()


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGPIPE], ids=lambda one: one.name)
def test_a_slow_reader_gets_fresh_lines_until_it_stops_the_command(frames, monkeypatch, capfd, ending):
    (source, sink), lags = os.pipe(), []

    def read():
        with open(source) as lines:
            for _ in range(3):
                before = len(camera.sent_s)
                time.sleep(0.3)
                lags.append(before - json.loads(lines.readline())["frame"])
            if ending != signal.SIGPIPE:
                os.kill(os.getpid(), ending)
                lines.read()

    with RtspCamera(frames, RATE) as camera, open(sink, "w") as out, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", out)
        threading.Thread(target=read, daemon=True).start()
        assert main(["detect", camera.url, *FLAGS]) == 0
        assert camera.left.wait(3) and len(camera.sent_s) < len(frames)
    assert len(lags) == 3 and max(lags) <= 4 and "Traceback" not in capfd.readouterr().err


def refusal(url, timeout_s=0.5):
    """All that a traceback would show."""
    with pytest.raises(PanoOmniError) as caught, LiveSource(LiveAddress.parse(url), timeout_s) as source:
        list(source)
    text = "".join(traceback.format_exception(caught.value))
    assert "hunter" not in text
    return text


def test_a_source_that_fails_is_named_without_its_password(frames):
    with RtspCamera(frames[:20], RATE, stalls=True) as camera:
        assert f"rtsp://{camera.host} has sent nothing for 0.7 s" in refusal(camera.url, 0.7)
    with RtspCamera(frames, RATE) as camera:
        assert "user name and password" in refusal(camera.url.replace(PASSWORD, "hunter@3"))
    with socket.socket() as mute:
        mute.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{mute.getsockname()[1]}"
        assert "Connection refused" in refusal(f"rtsp://{host}/user=admin&password={PASSWORD}")
        assert "%2F" in refusal(f"rtsp://127.0.0.1:{PASSWORD}/x@{host}/live")
        assert "http:// are not read" in refusal(f"http://admin:{PASSWORD}@{host}/live")
        mute.listen()
        assert "did not answer within 0.5 s" in refusal(f"rtsp://admin:{PASSWORD}@{host}/live")


def test_a_stream_that_is_no_panorama_is_refused(detector, frames):
    with RtspCamera(frames[:12], RATE) as camera, pytest.raises(PanoOmniError, match="--lat-range"):
        next(detector.stream(camera.url))


@pytest.mark.parametrize(("more", "message"), [(["a.jpg"], "on its own"), (["--every", "2"], "--every is for files")])
def test_what_is_for_files_is_refused(capsys, more, message):
    with RtspCamera([], RATE) as camera:
        assert main(["detect", camera.url, *more]) == 1
    assert message in capsys.readouterr().err


def test_a_device_is_given_to_its_own_system_s_reader():
    devices = map(LiveAddress.parse, ["/dev/video2", "avfoundation:0", "dshow:RICOH THETA Z1"])
    expected = [("v4l2", "/dev/video2"), ("avfoundation", "0:none"), ("dshow", "video=RICOH THETA Z1")]
    assert [(one.format, one.url) for one in devices] == expected


@pytest.mark.parametrize(("decoding_s", "pause_s", "group"), [(0.06, 0, 30), (0.06, 0, 1), (0.01, 5, 30)])
def test_a_decoder_that_is_too_slow_skips_but_a_pause_is_no_backlog(decoding_s, pause_s, group):
    """Two minutes at 30 frames a second, on a simulated clock."""
    pace, now_s, lags_s = _Pace(), 100.0, []
    for index in range(3600):
        sent_s = 100 + index / 30 + pause_s * (index > 100)
        now_s = max(now_s, sent_s)
        if pace.admits(index / 30, index % group == 0, now_s):
            lags_s.append(now_s - sent_s)
            now_s += decoding_s
    assert max(lags_s) < 1.3 and len(lags_s) > 0.95 * min(3600, 120 / decoding_s)
