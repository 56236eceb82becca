"""PanoGSDet's indoor classes, in its order, with their ids in the NYU40 label set."""

NYU40_IDS = {
    "bed": 4, "chair": 5, "sofa": 6, "table": 7, "desk": 14, "dresser": 17,
    "cabinet": 3, "fridge": 24, "sink": 34, "lamp": 35, "bathtub": 36,
}  # fmt: skip
FLOOR_ID = 2
