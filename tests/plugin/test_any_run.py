"""A config that inherits nothing of ours gets a report, and `evaluate` gives the same one from its boxes."""

import numpy as np
import pytest
import torch
from mmdet3d.registry import MODELS
from mmengine.model import BaseModel
from PIL import Image

from panoomni.cli.main import main
from panoomni.data.infos import IGNORED, make_record, write_infos
from panoomni.geometry.camera import ERPCamera
from panoomni.geometry.structures import Detections
from panoomni.io.reports import read_report
from panoomni.plugin.samples import from_boxes_3d, to_instances

CONFIG = """
default_scope = "mmdet3d"
custom_imports = dict(imports=["panoomni.plugin"])
model = dict(type="NoisyLabels")
pipeline = [dict(type="LoadERPImage"), dict(type="PackERPInputs")]
dataset = dict(type="ERPDataset", ann_file="own_infos_val.pkl", pipeline=pipeline, metainfo=dict(classes=["c", "a"]))
test_dataloader = dict(sampler=dict(type="DefaultSampler", shuffle=False), dataset=dataset)
test_cfg = dict()
test_evaluator = [
    dict(type="PanoIndoorMetric"),
    dict(type="PanoNuScenesMetric", jsonfile_prefix="ours", min_range_m=4, max_range_m=dict(a=12, c=15)),
][::{step}]
"""


@MODELS.register_module(force=True)
class NoisyLabels(BaseModel):
    def forward(self, inputs, data_samples, mode):
        for sample in data_samples:
            truth = sample.gt_instances_3d
            boxes = torch.cat([from_boxes_3d(one.bboxes_3d) for one in (truth, sample.ignored_instances)]).repeat(2, 1)
            labels = torch.cat([truth.labels_3d, torch.zeros(1).long()]).repeat(2)
            boxes += torch.randn_like(boxes) * torch.tensor([0.7, 0.7, 0.1, 0.1, 0.1, 0.1, 0.3])
            sample.pred_instances_3d = to_instances(Detections(boxes, torch.rand(len(boxes)), labels))
        return data_samples


@pytest.mark.parametrize(("step", "key"), [(1, "mAP_0.25"), (-1, "pano/scene/Urban/mAP")])
def test_a_stock_config_is_reported_as_evaluate_reports_its_boxes(tmp_path, monkeypatch, step, key):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    Image.new("RGB", (64, 32)).save("a.png")
    records = []
    for index in range(6):
        boxes = torch.cat([24 * torch.rand(7, 2) - 12, torch.rand(7, 1), 2 + torch.rand(7, 4)], 1)
        record = make_record(f"f{index}", "a.png", (32, 64), ERPCamera(-90, 90), boxes, [0, 1, 2, 0, 1, 2, IGNORED])
        placed = dict(ego_origin_m=[-1, 0, -2], global_from_pano=(np.eye(4) + 50 * np.eye(4, k=3)).tolist())
        records.append(record | placed | dict(scene_group=["Urban", "Rural"][index % 2]))
    write_infos(tmp_path / "own_infos_val.pkl", "own", "abc", records, rendered=True)
    (tmp_path / "stock.py").write_text(CONFIG.format(step=step))
    torch.save({"state_dict": {}}, "none.pth")
    assert main(["test", "stock.py", "none.pth", "--cfg-options", "randomness.seed=0"]) == 0
    assert main(["evaluate", "ours/results_nusc.json", "own_infos_val.pkl", "--config", "stock.py"]) == 0
    tested, scored = (read_report(tmp_path / f"work_dirs/{name}/report_test.json") for name in ("stock", "ours"))
    assert 0.1 < scored.metrics[key] < 1 and scored.data == tested.data
    assert scored.metrics == pytest.approx({name: tested.metrics[name] for name in scored.metrics}, abs=1e-5)
    assert [one.info.img_path for one in tested.boxes.frames] == [one.info.img_path for one in scored.boxes.frames]
    assert main(["report", "work_dirs/stock", "work_dirs/ours", "--metrics", "pano/NDS", "--errors"]) == 0
