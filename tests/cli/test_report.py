import csv
import json

import numpy as np
import pytest
from PIL import Image

from panoomni.cli.main import main
from panoomni.io.reports import Report, describe_weights, write_report
from panoomni.io.tables import as_latex, as_markdown
from panoomni.metrics import indoor
from panoomni.metrics.matches import Matches, MatchResults, paired_intervals

DATA = dict(panoramas=100, rendered=True, info_file="rooms_infos_test.pkl")


def finding(found):
    """One bed in each of 100 frames, which is found in the first `found`, and no false positive."""
    sizes = [int(index < found) for index in range(100)]
    frames = [Matches(np.ones(n), np.zeros(n, int), np.ones((n, 1), int), np.zeros(1, int)) for n in sizes]
    return MatchResults("iou", [0.25], ["bed", "$sofa"], frames)


def reported(folder, found, data=DATA, weights=None):
    matches = finding(found)
    metrics = indoor.evaluate(matches.frames, matches.classes, [0.25])
    report = Report(metrics | {"far": 0}, data, None, matches, dict(far=finding(0)), weights)
    write_report(folder / "report_test.json", report)
    return str(folder)


def test_the_interval_is_that_of_the_frames_that_differ():
    # The gain is a binomial share of 0.2 in 100. Unpaired, the interval would be twice as wide.
    assert paired_intervals([finding(60)], [finding(40)])["mAP_0.25"] == pytest.approx((0.12, 0.28), abs=0.011)
    assert paired_intervals([finding(40)], [finding(40)], 20)["mAP_0.25"] == (0, 0)


def test_seeds_share_a_row_and_names_stay_text(tmp_path, capsys):
    runs = [
        reported(tmp_path / name, found) for name, found in (("base", 40), ("=$a|b_seed0", 50), ("=$a|b_seed1", 70))
    ]
    assert main(["report", *runs, "--out-dir", str(tmp_path / "out")]) == 0
    assert "On 100 rendered panoramas" in capsys.readouterr().out
    lines = (tmp_path / "out/table.md").read_text(encoding="utf-8").splitlines()
    assert lines[2] == "| base | 1 | 0.400 |" and lines[3].startswith(r"| =\$a\|b | 2 | 0.600 ± 0.141 (+0.200; +0.1")
    rows = list(csv.DictReader((tmp_path / "out/table.csv").read_text(encoding="utf-8-sig").splitlines()))
    assert rows[1]["run"] == "'=$a|b" and float(rows[1]["gain"]) == pytest.approx(0.2) and rows[0]["gain"] == ""
    assert r"=\$a\textbar{}b & 2 & 0.600 $\pm$ 0.141" in (tmp_path / "out/table.tex").read_text(encoding="utf-8")
    assert Image.open(tmp_path / "out/precision_recall_0.25.png").width == 1200


def test_a_subset_has_an_interval_of_its_own(tmp_path, capsys):
    runs = [reported(tmp_path / "a", 40), reported(tmp_path / "b", 60)]
    assert main(["report", *runs, "--metrics", "far", "--out-dir", str(tmp_path / "out")]) == 0
    assert "| b | 1 | 0.000 (+0.000; +0.000 to +0.000) |" in capsys.readouterr().out


def test_a_report_names_its_weights_and_is_refused_once_they_change(tmp_path, capsys):
    (best := tmp_path / "best.pth").write_bytes(b"abc")
    command = ["report", reported(tmp_path / "a", 40, weights=describe_weights(str(best), best, tmp_path / "a"))]
    assert main([*command, "--out-dir", str(tmp_path / "out")]) == 0
    assert f"a scored {best} (SHA-256 ba7816bf8f01)" in capsys.readouterr().out
    best.write_bytes(b"retrained")
    assert main([*command, "--out-dir", str(tmp_path / "out")]) == 1
    assert "scores of an earlier model" in capsys.readouterr().err


def test_a_report_of_release_0_3_opens(tmp_path, capsys):
    stored = dict(format_version=1, metrics={"mAP_0.25": 0.4}, data=DATA, depth_source=None, verdicts=None, subsets={})
    (tmp_path / "report_test.json").write_text(json.dumps(stored))
    assert main(["report", str(tmp_path), "--out-dir", str(tmp_path / "out")]) == 0
    printed = capsys.readouterr().out
    assert "0.400" in printed and "does not name" in printed


def test_markup_is_escaped():
    assert as_markdown([["_a_b_ <i>\n*"]]).splitlines()[0] == r"| \_a_b\_ \<i\> \* |"
    assert r"{[}50\%{]} \textbackslash{}x\_y \\" in as_latex([[r"[50%] \x_y"]])


def test_what_cannot_be_compared_is_refused(tmp_path, capsys):
    base, other = reported(tmp_path / "a", 1), reported(tmp_path / "b", 1, DATA | dict(info_file="other.pkl"))
    for name, content in (("cut", '{"format_v'), ("new", json.dumps(dict(format_version=2)))):
        (tmp_path / name).mkdir()
        (tmp_path / name / "report_test.json").write_text(content)
    for arguments, cause in (
        ([other], "other frames"),
        ([tmp_path], "Run `panoomni test` with"),
        ([tmp_path / "cut"], "not a whole report"),
        ([tmp_path / "new"], "Upgrade"),
        (["--metrics", "NDS"], "No report has the metric 'NDS'"),
    ):
        assert main(["report", base, *map(str, arguments), "--out-dir", str(tmp_path / "out")]) == 1
        assert cause in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_a_report_with_no_boxes_gives_its_nds_and_a_coarse_page(tmp_path, capsys):
    metrics = {"pano/mAP": 0.4, "pano/mATE": 0.5, "pano/mASE": 0.2, "pano/mAOE": 1.5, "pano/NDS3": 3.3 / 8}
    write_report(tmp_path / "a/report_test.json", Report(metrics, DATA, None, finding(40)))
    assert main(["report", str(tmp_path / "a"), "--metrics", "pano/NDS", "--out-dir", str(tmp_path / "out")]) == 0
    assert "| a | 1 | 0.330 |" in capsys.readouterr().out
    assert "<th>not found<td>60<td>60.0<td>60.0" in (tmp_path / "out/errors.html").read_text(encoding="utf-8")


def test_an_untested_run_gives_the_validation_of_its_last_stage_and_of_no_other(tmp_path, capsys):
    def report_after(day, stage, score):
        (logs := tmp_path / f"run/{stage}/2026010{day}_000000/vis_data").mkdir(parents=True)
        (logs / "scalars.json").write_text('{"loss": 1}\n{"lo')
        (tmp_path / "run/config.py").touch()
        if score:
            write_report(tmp_path / f"run/{stage}/report_val.json", Report({"pano/mAP": score}, DATA, None, None))
        return main(["report", str(tmp_path / "run"), "--out-dir", str(tmp_path / "out")])

    assert report_after(1, "varc", 0.25) == report_after(2, "aghe", 0.5) == 0
    assert "| run | 1 | 0.500 |" in (printed := capsys.readouterr().out) and "has not been tested" in printed
    assert report_after(3, "later", None) == 1 and "Run `panoomni test`" in capsys.readouterr().err


def test_a_run_of_mmengines_own_runner_gives_what_it_logged_last(tmp_path, capsys):
    def log(name, *lines):
        (path := tmp_path / "stock" / name).parent.mkdir(parents=True)
        path.write_text("\n".join(map(json.dumps, lines)))
        return main(["report", str(tmp_path / "stock"), "--out-dir", str(tmp_path / "out")])

    step = dict(lr=0.1, loss=2, step=1)
    assert log("20260101_000000/vis_data/scalars.json", step, dict(accuracy=0.25, time=1, step=1), step) == 0
    assert "| stock | 1 | 0.250 |\n" in (printed := capsys.readouterr().out) and "validation scores" in printed
    assert log("20260102_000000/20260102_000000.json", dict(accuracy=0.5, data_time=1)) == 0
    assert "| stock | 1 | 0.500 |\n" in capsys.readouterr().out
    assert log("20260103_000000/vis_data/scalars.json", step) == 1  # that test was of other weights
