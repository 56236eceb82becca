"""Frames of random ground truth and noisy predictions, for the metrics."""

import numpy as np

from panoomni.metrics.frames import Frame

CLASSES = ("car", "pedestrian", "barrier", "bus")  # there are no true buses


def random_frames(seed):
    rng, frames = np.random.default_rng(seed), []
    for _ in range(12):
        count = rng.integers(0, 14)
        truth = np.column_stack(
            [rng.uniform(-12, 12, (count, 3)), rng.uniform(0.5, 4, (count, 3)), rng.uniform(-3, 3, count)]
        )
        true_labels = rng.integers(0, 3, count)
        source = rng.integers(0, max(count, 1), rng.integers(0, 2 * count + 1))
        boxes = truth[source] + rng.normal(size=(len(source), 7)) * [0.8, 0.8, 0.3, 0.1, 0.1, 0.1, 1.5]
        labels = np.where(rng.random(len(source)) < 0.8, true_labels[source], rng.integers(0, 4, len(source)))
        scores = rng.uniform(0.05, 1, len(source)).round(1 if seed % 2 else 9)  # odd seeds have ties
        frames.append(Frame(boxes, scores, labels, truth, true_labels))
    return frames
