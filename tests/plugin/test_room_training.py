"""What trains the shipped PanoGSDet beside its network: the layout through augmentation, and Muon."""

import copy

import numpy as np
import pytest
import torch

from panoomni.cli.main import main
from panoomni.plugin import ERPDataset, MuonAdamW, PanoLayoutMetric
from panoomni.plugin.muon import orthogonalise


def test_the_layout_stays_on_the_walls_through_rolls_and_mirrors(tmp_path):
    flags = ["--frames", "1", "--meshes", "built-in", "--size", "256", "128", "--workers", "1", "--out-dir", tmp_path]
    assert main(["convert", "rendered-rooms", *map(str, flags)]) == 0
    steps = ["LoadERPImage", "LoadERPMaps", "ERPRandomSoften", "ERPRandomMirror", "ERPRandomRoll", "PackERPInputs"]
    pipeline = [dict(type=f"mmdet3d.{name}", **dict(nyu40=True) if "Maps" in name else {}) for name in steps]
    dataset = ERPDataset(ann_file=str(tmp_path / "rendered-rooms_infos_train.pkl"), pipeline=pipeline)
    np.random.seed(0)
    for _ in range(6):
        sample = dataset[0]["data_samples"]
        level_m = sample.gt_depth_map * sample.erp_camera.pixel_angles(128, 256)[1].cos()
        errors_m = (level_m - sample.room_layout.column_distances_m(256)).abs()[sample.gt_nyu40_map == 1]
        assert errors_m.median() < 0.02

    metric, layout = PanoLayoutMetric(), sample.room_layout
    metric.process(None, [dict(room_layout=layout, pred_room_layout=layout.scaled(0.5)), dict(room_layout=layout)])
    errors = dict(IoU=0.25, height_error_m=layout.height_m / 2, camera_height_error_m=-layout.floor_z_m / 2)
    assert metric.compute_metrics(metric.results) == pytest.approx(errors, abs=0.02)


@pytest.mark.parametrize("shape", [(50, 120), (120, 50)])
def test_orthogonalising_keeps_the_singular_vectors_and_levels_their_values(shape):
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    middle = left.T @ orthogonalise(matrix[None])[0] @ right.T
    assert (middle - middle.diag().diag()).abs().max() < 1e-3
    assert middle.diag().min() > 0.6 and middle.diag().max() < 1.25


def test_muon_learns_leaves_narrow_layers_to_adamw_and_resumes_exactly():
    torch.manual_seed(0)
    net = torch.nn.Sequential(torch.nn.Conv1d(32, 64, 3), torch.nn.GELU(), torch.nn.Conv1d(64, 2, 1))
    inputs, wanted = torch.randn(8, 32, 6), torch.randn(8, 2, 4)

    def steps(model, optimiser, count):
        for _ in range(count):
            optimiser.zero_grad()
            (loss := (model(inputs) - wanted).square().mean()).backward()
            optimiser.step()
        return loss.item()

    plain, optimiser = copy.deepcopy(net), MuonAdamW(net.parameters(), 0.01)
    first = steps(net, optimiser, 1)
    steps(plain, torch.optim.AdamW(plain.parameters(), 0.01), 1)
    assert torch.equal(net[2].weight, plain[2].weight) and not torch.allclose(net[0].weight, plain[0].weight)
    again = copy.deepcopy(net)
    resumed = MuonAdamW(again.parameters())
    resumed.load_state_dict(copy.deepcopy(optimiser.state_dict()))
    assert steps(net, optimiser, 40) == steps(again, resumed, 40) < first / 20
