"""Drawing for mmdet3d's `Det3DVisualizationHook`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
from mmdet3d.registry import VISUALIZERS
from mmdet3d.structures import Det3DDataSample
from mmengine.visualization import Visualizer

from panoomni.plugin.samples import from_boxes_3d
from panoomni.viz.figure import draw_figure, save_figure
from panoomni.viz.style import GT_COLOUR, Mark, detection_marks


@VISUALIZERS.register_module()
class ERPVisualizer(Visualizer):
    """Draws labels in white and predictions in colour, on the panorama and from above. It needs no display."""

    def add_datasample(
        self,
        name: str,
        data_input: Mapping[str, Any],
        data_sample: Det3DDataSample,
        draw_gt: bool = True,
        draw_pred: bool = True,
        show: bool = False,
        wait_time: float = 0,
        out_file: str | None = None,
        pred_score_thr: float = 0.3,
        step: int = 0,
        **_: Any,
    ) -> None:
        """Draw one sample on `data_input['img']`, (H, W, 3) RGB.

        With `out_file`, the image goes into that file's folder as `<token>.png`: the hook names files by the image's
        base name, which some datasets repeat. Otherwise it goes to the visualization back ends.
        """
        marks = []
        if draw_gt:
            marks += [Mark(box, GT_COLOUR) for box in from_boxes_3d(data_sample.gt_instances_3d.bboxes_3d).cpu()]
        if draw_pred and "pred_instances_3d" in data_sample:
            found = data_sample.pred_instances_3d
            kept, boxes = found.scores_3d >= pred_score_thr, from_boxes_3d(found.bboxes_3d)
            scores, labels, fronts = found.scores_3d[kept], found.labels_3d[kept], data_sample.get("has_fronts", True)
            marks += detection_marks(boxes[kept], scores, labels, data_sample.classes, fronts)
        image, stored = data_input["img"], data_sample.get("stored_panorama")
        unmoved = stored and not (data_sample.roll_px or data_sample.mirrored)
        if unmoved and (stored.mask_path or stored.level_from_camera):
            image = stored.read()  # mmdet3d's hook has read the bare file
        figure = draw_figure(image, data_sample.erp_camera, marks)
        if show:
            self.show(np.asarray(figure), win_name=name, wait_time=wait_time)
        if out_file:
            save_figure(figure, Path(out_file).with_name(f"{quote(data_sample.token, safe='')}.png"))
        else:
            self.add_image(name, np.asarray(figure), step)
