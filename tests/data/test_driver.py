"""What every converter shares, tried through the custom one."""

import pickle

import pytest
from helpers import convert, run_convert
from PIL import Image

from panoomni.data.converters import panorama_job


@pytest.fixture
def root(tmp_path):
    folder = tmp_path / "photos"
    folder.mkdir()
    for index in range(5):
        Image.new("RGB", (64, 32), "grey").save(folder / f"{index}.png")
    rows = "".join(f"{index}.png,box,3,0,0,1,1,1,0,5\n" for index in range(5))
    (folder / "boxes.csv").write_text("image,class,x,y,z,length,width,height,yaw_deg,pitch_deg\n" + rows)
    return folder


def test_an_interrupted_conversion_resumes_and_redoes_only_what_changed(root, tmp_path, monkeypatch, capsys):
    out, read, plain = tmp_path / "out", [], panorama_job.read_rgb

    def watched(path):
        read.append(path.name)
        if read == ["0.png", "1.png", "2.png"]:
            raise KeyboardInterrupt
        return plain(path)

    monkeypatch.setattr(panorama_job, "read_rgb", watched)
    assert run_convert("custom", out, "--root-path", root) == 130
    assert not list(out.glob("*.pkl"))
    first = convert("custom", out, "--root-path", root)
    assert read[3:] == ["2.png", "3.png", "4.png"]
    assert "2 panoramas reused" in capsys.readouterr().out
    Image.new("RGB", (64, 32), "red").save(root / "1.png")
    (out / first["val"][0]["images"]["CAM_ERP"]["img_path"]).unlink()
    assert convert("custom", out, "--root-path", root) == first
    assert read[6:] == ["1.png", "4.png"]


def test_workers_give_the_same_records(root, tmp_path):
    one, two = (convert("custom", tmp_path / count, "--root-path", root, "--workers", count) for count in "12")
    assert one == two and len(one["train"]) == 4


def test_damaged_files_are_listed_and_spoil_no_info_file(root, tmp_path, capsys):
    out = tmp_path / "out"
    before = convert("custom", out, "--root-path", root)
    for name in ("0.png", "4.png"):
        (root / name).write_bytes(b"\x89PNG")
    after = convert("custom", out, "--root-path", root)
    assert len(after["train"]) == 3 and after["val"] == before["val"]
    said = capsys.readouterr().out
    assert "2 skipped" in said and "nothing usable is left of the val split" in said
    assert len((out / "custom_skipped.txt").read_text().splitlines()) == 2
    for path in root.glob("*.png"):
        path.unlink()
    kept = (out / "custom_infos_train.pkl").read_bytes()
    assert run_convert("custom", out, "--root-path", root) == 1
    assert (out / "custom_infos_train.pkl").read_bytes() == kept


def test_another_tools_info_file_is_never_replaced(root, tmp_path, capsys):
    theirs = pickle.dumps({"metainfo": {"dataset": "custom"}, "data_list": []})
    (tmp_path / "custom_infos_val.pkl").write_bytes(theirs)
    assert run_convert("custom", tmp_path, "--root-path", root) == 1
    assert "would be lost" in capsys.readouterr().err
    assert (tmp_path / "custom_infos_val.pkl").read_bytes() == theirs


def test_rendered_data_never_replaces_real_data(root, tmp_path, capsys):
    convert("custom", tmp_path, "--root-path", root)
    assert run_convert("rendered-shapes", tmp_path, "--layout", "custom") == 1
    assert "lists real data" in capsys.readouterr().err
