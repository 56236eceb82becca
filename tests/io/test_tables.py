"""Tables and lists as people type them."""

import pytest

from panoomni.errors import PanoOmniError
from panoomni.io.box_table import BOXES
from panoomni.io.capture import Capture
from panoomni.io.poses import Poses
from panoomni.io.rows import read_names


def write(tmp_path, text, name="table.csv"):
    (tmp_path / name).write_bytes(text.encode())
    return tmp_path / name


def with_notes(*notes, delimiter=","):
    rows = [["image", "class", "x_m", "note"], *([f"{n}.jpg", "car", "1.5", note] for n, note in enumerate(notes))]
    return "".join(delimiter.join(row) + "\n" for row in rows)


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize(
    "notes", [("a", '"old', "b", "c"), ("a", '"', '"', "c"), ("a", '"', "b", '"'), ("a", '"old', '5" nail', "c")]
)
def test_a_stray_quote_is_named_by_the_row_where_it_opens(tmp_path, notes, delimiter):
    with pytest.raises(PanoOmniError, match=r"row 3: a quote .* is not closed"):
        BOXES.read(write(tmp_path, with_notes(*notes, delimiter=delimiter)))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('image,class,note\na.jpg,car,"old\nb.jpg\n', "row 2: a quote"),
        ('image,class,"note\na.jpg,car,\n', "row 1: a quote"),
        ('image,class,by,on,x_m,y_m\na.jpg,car,",",1,2\n', "row 2: a quote"),
        ('image,class\na.jpg,car\na.jpg,""""\n', "row 3: class is a ditto mark"),
        ("image,class\na.jpg,car\na.jpg,\N{DITTO MARK}\n", "row 3: class is a ditto mark"),
        ("image,class\na.jpg,car\nDitto,bus\n", "row 3: image is a ditto mark"),
        ("image,class,x_m\na.jpg,car,1\nTotal,,1\n", "row 3: it is a row of totals"),
    ],
)
def test_what_would_lose_or_invent_a_row_is_refused(tmp_path, text, message):
    with pytest.raises(PanoOmniError, match=message):
        BOXES.read(write(tmp_path, text))


@pytest.mark.parametrize(
    "text",
    [
        with_notes('"old, bent\nand rusty, too"', '5" nail'),
        with_notes('"big" one', '"she said ""no"""'),
        "Here it is:\n\n```csv\n" + with_notes("", "") + "```\n",
        ("~~~\n" + with_notes("", "") + "~~~").replace("\n", "\r\n"),
        "| image | class | x_m |\n|:--|---|--:|\n| 0.jpg | car | 1.5 |\n| 1.jpg | car | 1.5 |\n",
        '```json\n[{"image": "0.jpg", "class": "car", "x": 1.5}, {"image": "1.jpg", "class": "car", "x": 1.5}]\n```',
    ],
)
def test_notes_and_markdown_leave_the_rows_as_they_are(tmp_path, text):
    rows = BOXES.read(write(tmp_path, text, "a.json" if "json" in text else "a.csv"))
    assert [row.cells for row in rows] == [{"image": f"{n}.jpg", "class": "car", "x_m": "1.5"} for n in (0, 1)]


@pytest.mark.parametrize(
    ("heading", "column"),
    [
        ("camera_pitch_deg", "pitch_deg"),
        ("Camera pitch deg", "pitch_deg"),
        ("Pitch (°)", "pitch_deg"),
        ("camRollDegrees", "roll_deg"),
        ("Cam height in metres", "camera_height_m"),
        ("dataset_split", "split"),
    ],
)
def test_a_heading_with_one_meaning_is_honoured(tmp_path, heading, column):
    (row,) = BOXES.read(write(tmp_path, f"image,class,{heading}\na.jpg,car,2\n"))
    assert row.cells[column] == "2"


@pytest.mark.parametrize(
    ("heading", "column"),
    [
        ("camera_pitch", "pitch_deg"),
        ("box_pitch_deg", "pitch_deg"),
        ("pich_deg", "pitch_deg"),
        ("imu_roll_rad", "roll_deg"),
        ("camera_height_cm", "camera_height_m"),
        ("Tripod height", "camera_height_m"),
        ("x (mm)", "x_m"),
        ("heading", "yaw_deg"),
        ("subset", "split"),
    ],
)
def test_a_heading_that_may_mean_a_column_is_asked_about_until_it_is_a_note(tmp_path, heading, column):
    with pytest.raises(PanoOmniError, match=f"row 1: the column .* If it holds {column}"):
        BOXES.read(write(tmp_path, f"image,class,{heading}\na.jpg,car,2\n"))
    (row,) = BOXES.read(write(tmp_path, f"image,class,note {heading}\na.jpg,car,2\n"))
    assert list(row.cells) == ["image", "class"]


def test_unused_columns_are_listed(tmp_path, capsys):
    BOXES.read(write(tmp_path, "image,class,pitch_deg,pitch_std,Scroll,camera_id,image_height,\na.jpg,car,1,2,3,4,5,"))
    assert "not used: pitch_std, Scroll, camera_id, image_height." in capsys.readouterr().err


def test_poses_of_one_video_never_go_to_another(tmp_path, capsys):
    poses = Poses(write(tmp_path, "Video,Frame no.,Camera pitch deg\na.mp4,0,5\nb.mp4,1,7\nb.mp4,1,7\n"))
    assert poses.apply(Capture(), tmp_path / "b.mp4", 1).pitch_deg == 7
    assert "row 4 repeats" in capsys.readouterr().err
    with pytest.raises(PanoOmniError, match="no row for frame 0"):
        poses.apply(Capture(), tmp_path / "b.mp4", 0)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("clip,frame,pitch_deg\na.mp4,0,5", "'clip' .* If it holds image"),
        ("image,frame_id,pitch_deg\na.mp4,0,5", "'frame_id' .* If it holds frame"),
        ('frame,pitch_deg\n"1,000",5', "may be thousands"),
    ],
)
def test_poses_that_may_go_to_the_wrong_frame_are_refused(tmp_path, text, message):
    with pytest.raises(PanoOmniError, match=message):
        Poses(write(tmp_path, text))


def test_a_list_of_names_may_have_comments_quotes_and_a_fence(tmp_path):
    text = '\ufeff```\r\n# not scene-9\r\n"scene-1", scene-2 # nor scene-8\r\n\r\nscene-3\rscene-1\n```'
    assert read_names(write(tmp_path, text, "val.txt")) == ["scene-1", "scene-2", "scene-3"]
