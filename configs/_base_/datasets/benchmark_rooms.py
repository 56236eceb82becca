# The data and metric that every row of the rooms' table shares (docs/benchmark.md). Each trains for 2 epochs.
_base_ = ["rendered_rooms.py"]

train_dataloader = dict(num_workers=0, dataset=dict(indices=500))
test_dataloader = dict(num_workers=0, dataset=dict(indices=100))
val_dataloader = val_evaluator = None
