import json
import math

import numpy as np
import pytest
import torch
from helpers import boxes_of, colours_at, convert, labels_of, run_convert
from PIL import Image

from panoomni.data.class_sizes import measure_classes
from panoomni.data.infos import read_infos, record_camera
from panoomni.data.stored_panorama import StoredPanorama
from panoomni.geometry.placement import Placement
from panoomni.io.capture import Capture
from panoomni.io.images import read_rgb
from panoomni.io.photos import read_photo
from panoomni.paths import SAMPLE_PANORAMA

HEADER = "image,class,x_m,y_m,z_m,length_m,width_m,height_m,yaw_deg"
ROWS = ["a.jpg,fork lift,4.5,-1,-0.5,2.5,1.2,2,30", "a.jpg,étagère,-3,2,-1,1.2,0.8,1,-90", "sub/b.jpg,,,,,,,,"]
CLEAN = "\n".join([HEADER, *ROWS]) + "\n"


@pytest.fixture
def root(tmp_path):
    (tmp_path / "photos/sub").mkdir(parents=True)
    for name in ("a.jpg", "sub/b.jpg"):
        Image.new("RGB", (64, 32), "grey").save(tmp_path / "photos" / name)
    return tmp_path / "photos"


def as_json(text):
    names, *rows = (line.split(",") for line in text.splitlines())
    typed = ([row[0], row[1] or None, *(float(cell) if cell else None for cell in row[2:])] for row in rows)
    return json.dumps([dict(zip(names, row, strict=True)) for row in typed])


SAVED = {
    "clean": CLEAN,
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n").replace("sub/", "sub\\"),
    "old mac": CLEAN.replace("\n", "\r"),
    "german": CLEAN.replace(",", ";").replace(".", ",").replace(",jpg", ".jpg"),
    "tabs": CLEAN.replace(",", "\t"),
    "title and gaps": "sep=,\nWarehouse boxes,,,\n\n" + CLEAN.replace("\n", "\n,,,,,,,,\n"),
    "typed": CLEAN.replace(",", " , ")
    .replace("a.jpg", "A.JPG")
    .replace("fork lift", "Fork  Lift")
    .replace("-", "\N{MINUS SIGN}"),
    "quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "headings": CLEAN.replace(HEADER, "Image,Class,X (m),Y (m),Z (m),Length,Width,Height,Yaw [deg],Notes"),
    "decomposed": CLEAN.replace("é", "e\N{COMBINING ACUTE ACCENT}").replace("sub/", ""),
    "full width": CLEAN.replace("4.5", "\uff14.\uff15").replace("fork lift", "\uff46ork lift\x00"),
    "radians": CLEAN.replace("yaw_deg", "yaw_rad").replace(",30", f",{math.pi / 6}").replace("-90", f"{-math.pi / 2}"),
    "fenced": f"```csv\n{CLEAN}```\n",
    "repeated": CLEAN + ROWS[0].replace(",30", ",390.0") + "\n",
    "json": as_json(CLEAN),
}


@pytest.mark.parametrize("form", SAVED)
def test_every_way_of_saving_the_table_gives_the_same_labels(root, tmp_path, form):
    (root / ("boxes.json" if form == "json" else "boxes.csv")).write_bytes(SAVED[form].encode())
    splits = convert("custom", tmp_path / "out", "--root-path", root)
    ((first,), (second,)), (metainfo, _) = (
        (splits["train"], splits["val"]),
        read_infos(tmp_path / "out/custom_infos_val.pkl", ""),
    )
    expected = [[4.5, -1, -0.5, 2.5, 1.2, 2, math.pi / 6], [-3, 2, -1, 1.2, 0.8, 1, -math.pi / 2]]
    torch.testing.assert_close(boxes_of(first), torch.tensor(expected))
    assert (metainfo["categories"], labels_of(first)) == ({"fork lift": 0, "étagère": 1}, [0, 1])
    assert (second["token"], second["instances"]) == ("sub/b.jpg", [])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("4.5", "4.5 m"), "row 2: x_m is '4.5 m'"),
        (CLEAN.replace("4.5", "nan"), "row 2: x_m is 'nan'"),
        (CLEAN.replace("4.5", "4,5"), "row 2: it has more cells"),
        (CLEAN.replace("0.8", ""), "row 3: width_m is empty"),
        (CLEAN.replace("0.8", "-0.8"), "row 3: length, width and height must be positive"),
        (CLEAN.replace("2.5", "2500"), "row 2: the box is over 60 m"),
        (CLEAN.replace("yaw_deg", "yaw"), "row 1: the column 'yaw' has no known unit"),
        (CLEAN.replace("yaw_deg", "yaw_rad"), "row 2: yaw_rad is 30, which looks like degrees"),
        (CLEAN.replace("y_m", "x"), "row 1: the column x_m appears twice"),
        (CLEAN.replace("a.jpg,é", ",é"), "row 3: image is empty"),
        (
            CLEAN.replace("_deg", "_deg,split").replace(",30", ",30,train").replace("-90", "-90,val"),
            "row 3: split must be",
        ),
        (CLEAN.replace("_deg", "_deg,split").replace(",30", ",30,train"), "row 4: split is empty"),
        (
            CLEAN.replace("_deg", "_deg,roll_deg").replace(",30", ",30,1").replace("-90", "-90,2"),
            "row 3: roll_deg differs",
        ),
        (CLEAN.encode("cp1252"), "row 3: the text is not UTF-8"),
        ("\n".join(ROWS), "has no header row"),
        (HEADER, "holds no box"),
        (CLEAN.replace("_deg", "_deg,camera_height_m").replace(",30", ",30,150"), "row 2: Camera height 150"),
        (CLEAN + "Hope this helps!", "row 5: 'Hope this helps!' is not an image's name"),
        (CLEAN + ROWS[0].replace("fork lift", "van"), "row 5: it gives the box of row 2 another class"),
    ],
)
def test_a_table_that_cannot_be_trusted_is_refused_by_row(root, tmp_path, capsys, content, message):
    (root / "boxes.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    assert run_convert("custom", tmp_path / "out", "--root-path", root) == 1
    assert message in capsys.readouterr().err


def write_furniture(root, z_of):
    """Four things on the floor and one on a table, seen from 1.5 m. `z_of` takes a box's bottom and its height."""
    things = [(2, -1.5, 0.5), (3, -1.5, 0.9), (-2, -1.5, 2.0), (-3, -1.5, 1.3), (1, -0.75, 0.4)]
    rows = [f"a.jpg,thing,{x},1,{z_of(bottom, height)},1,1,{height},0" for x, bottom, height in things]
    (root / "boxes.csv").write_text("\n".join([HEADER, *rows]))


@pytest.mark.parametrize(
    ("z_of", "flags", "cause"),
    [
        (lambda bottom, height: bottom, ["--camera-height", 1.5], "each box's bottom"),
        (lambda bottom, height: bottom, [], "each box's bottom"),
        (lambda bottom, height: bottom + 1.5 + height / 2, ["--camera-height", 1.5], "measured from the ground"),
        (lambda bottom, height: bottom + 1.5 + height / 2, [], "measured from the ground"),
        (lambda bottom, height: (bottom + height / 2) / 0.3048 - 1, ["--camera-height", 1.5], "under the ground"),
    ],
)
def test_a_z_that_is_not_the_centre_is_named(root, tmp_path, capsys, z_of, flags, cause):
    write_furniture(root, z_of)
    assert run_convert("custom", tmp_path / "out", "--root-path", root, *flags) == 1
    assert cause in capsys.readouterr().err
    assert run_convert("custom", tmp_path / "out", "--root-path", root, *flags, "--box-origin", "middle") == 0


@pytest.mark.parametrize(
    ("share", "flags"), [(0.5, []), (0.5, ["--camera-height", 1.5]), (0, ["--box-origin", "bottom"])]
)
def test_centres_and_stated_bottoms_give_the_same_boxes(root, tmp_path, share, flags):
    write_furniture(root, lambda bottom, height: bottom + share * height)
    (record,) = convert("custom", tmp_path / "out", "--root-path", root, *flags)["train"]
    assert boxes_of(record)[:, 2].tolist() == pytest.approx([-1.25, -1.05, -0.5, -0.85, -0.55])


def test_a_tilted_image_is_levelled(root, tmp_path):
    # The camera looks 20 degrees up, so what is level and ahead shows 20 degrees below its image's centre. Its right
    # side is 10 degrees down, so what is level and to the right shows 10 degrees up.
    for name, (row, column) in {"a.jpg": (220, 360), "sub/b.jpg": (160, 540)}.items():
        image = np.zeros((360, 720, 3), np.uint8)
        image[row - 3 : row + 3, column - 3 : column + 3] = 255
        Image.fromarray(image).save(root / name)
    rows = ["a.jpg,box,5,0,0,1,1,1,0,20,,1.2", "sub/b.jpg,box,0,-5,0,1,1,1,0,,10,"]
    (root / "boxes.csv").write_text("\n".join([f"{HEADER},pitch_deg,roll_deg,camera_height_m", *rows]))
    splits = convert("custom", tmp_path / "out", "--root-path", root, "--camera-height", 2)
    for (record,), height_m in ((splits["train"], 1.2), (splits["val"], 2)):
        assert colours_at(tmp_path / "out", record, boxes_of(record)[:, :3]).min() > 200
        assert record_camera(record).height_m == height_m


def test_unlisted_images_and_those_of_unknown_view_are_skipped(root, tmp_path, capsys):
    (root / "boxes.csv").write_text(CLEAN)
    Image.new("RGB", (64, 8)).save(root / "sub/b.jpg")
    Image.new("RGB", (64, 32)).save(root / "c.jpg")
    assert list(convert("custom", tmp_path / "out", "--root-path", root)) == ["train"]
    said = capsys.readouterr().out
    assert "c.jpg is in no row" in said and "b.jpg is 64 x 8" in said and "--lat-range" in said


@pytest.fixture(scope="module")
def room():
    return np.array(Image.open(SAMPLE_PANORAMA).convert("RGB").resize((1024, 512)))


def tilted(rgb, pitch_deg):
    image = torch.from_numpy(rgb).permute(2, 0, 1)
    return Placement(pitch_deg=pitch_deg).restore(image, rgb.shape[:2]).permute(1, 2, 0).numpy()


def sphere_tags(**tags):
    pairs = " ".join(f'GPano:{name}="{value}"' for name, value in tags.items())
    return (
        '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
        f'<rdf:Description xmlns:GPano="http://ns.google.com/photos/1.0/panorama/" {pairs}/></rdf:RDF></x:xmpmeta>'
    ).encode()


def convert_one(root, out, rgb, cells=",", **saving):
    Image.fromarray(rgb).save(root / "a.jpg", quality=95, **saving)
    (root / "boxes.csv").write_text(f"{HEADER},pitch_deg,roll_deg\n{ROWS[0]},{cells}")
    return run_convert("custom", out, "--root-path", root)


def trained_on(out):
    (record,) = read_infos(out / "custom_infos_train.pkl", "")[1]
    image = record["images"]["CAM_ERP"]
    mask = read_rgb(out / image["mask_path"])[..., 0] > 0 if image["mask_path"] else None
    return read_rgb(out / image["img_path"]).astype(int), mask, record_camera(record)


@pytest.mark.parametrize("form", ["tilt tag", "crop tags", "stereo"])
def test_training_gets_the_panorama_that_detect_gets(root, tmp_path, room, form):
    crop = dict(CroppedAreaImageWidthPixels=512, CroppedAreaImageHeightPixels=256, CroppedAreaLeftPixels=256)
    crop |= dict(CroppedAreaTopPixels=128, FullPanoWidthPixels=1024, FullPanoHeightPixels=512)
    rgb, saving, wanted = {
        "tilt tag": (tilted(room, 15), dict(xmp=sphere_tags(PosePitchDegrees=15)), room),
        "crop tags": (room[128:384, 256:768], dict(xmp=sphere_tags(**crop)), room[128:384]),
        "stereo": (np.vstack([room, np.roll(room, 2, 1)]), {}, room),
    }[form]
    assert convert_one(root, tmp_path / "out", rgb, **saving) == 0
    (pixels, mask, camera), photo = trained_on(tmp_path / "out"), read_photo(root / "a.jpg")
    assert camera == photo.panorama.camera and np.abs(pixels - photo.rgb).mean() < 2
    assert np.abs(pixels - wanted)[:, 256:768].mean() < 6
    assert np.flatnonzero(mask.any(0)).tolist() == [*range(256, 768)] if form == "crop tags" else mask is None


@pytest.mark.parametrize("pitch_deg", [0, 15])
def test_a_mask_hides_in_training_what_it_hides_in_detect(root, tmp_path, room, capsys, pitch_deg):
    out, mask = tmp_path / "out", root / "body.png"
    assert convert_one(root, out, tilted(room, pitch_deg), f"{pitch_deg},0") == 0
    Image.fromarray(np.indices((128, 256))[0] < 96).save(mask)
    (record,) = convert("custom", out, "--root-path", root, "--mask", mask)["train"]
    shown = StoredPanorama.of_record(record, out).read()
    wanted = read_photo(root / "a.jpg", Capture(pitch_deg=pitch_deg, roll_deg=0, mask=mask)).rgb
    assert np.abs(shown.astype(int) - wanted).mean() < 2 and (shown.any(-1) != wanted.any(-1)).mean() < 0.005
    assert not shown[-60:].any() and "body.png" not in capsys.readouterr().out


def test_a_tilt_that_only_the_pixels_show_is_asked_for(root, tmp_path, room, capsys):
    out, rgb = tmp_path / "out", tilted(room, 15)
    assert convert_one(root, out, rgb) == 1
    assert "Give pitch_deg and roll_deg" in capsys.readouterr().out
    for cells, wanted in (("0,0", rgb), ("15,0", room)):
        assert convert_one(root, out, rgb, cells) == 0
        assert np.abs(trained_on(out)[0] - wanted).mean() < 6


def test_two_fisheye_circles_are_not_trained_on(root, tmp_path, room, capsys):
    rows, columns = np.indices((512, 1024))
    inside = np.hypot(rows - 255.5, columns % 512 - 255.5) < 250
    assert convert_one(root, tmp_path / "out", room * inside[..., None]) == 1
    assert "fisheye" in capsys.readouterr().out


def test_class_sizes_worked_out_on_paper():
    def record(*boxes):
        image = dict(lat_range_deg=[-90, 90], camera_height_m=1.5)
        return dict(
            images=dict(CAM_ERP=image), instances=[dict(bbox_3d=box[1:], bbox_label_3d=box[0]) for box in boxes]
        )

    records = [record([0, 4, 0, -1, 1, 2, 1, 0], [1, 2, 0, 1, 1, 1, 1, 3]), record([0, 4, 0, -1, 4, 2, 1, 0])]
    sizes = measure_classes(dict(crate=0, lamp=1, unseen=2), records)
    assert sizes["crate"]["size_m"] == [2, 2, 1]
    assert sizes["crate"]["spread"] == pytest.approx([0.701, 0.106, 0.106], abs=1e-3)
    assert [one["grounded"] for one in sizes.values()] == [True, False]
    assert [one["faces_camera"] for one in sizes.values()] == [False, True]
