# Results are our own: docs/results.md has their method.
Collections:
  - Name: OmniAct3D
    Metadata:
      Architecture: [DETR, DINOv2, ERGA-Ray, VARC, AGHE]
      Training Resources: 2 CPU cores
    Paper:
      Title: "OmniAct3D"
      URL: https://arxiv.org/abs/2610.03015
    README: configs/omniact3d/README.md
Models:
  - Name: omniact3d_shipped
    In Collection: OmniAct3D
    Config: configs/omniact3d/shipped.py
    Metadata:
      Training Data: Rendered streets and rooms
    Results:
      - Task: 3D Object Detection
        Dataset: 44 KITTI validation frames, as panoramas
        Metrics: {Car AP: 0.504, Car AOE: 0.50, Pedestrian AP: 0.478}
    Weights: panoomni/assets/omniact3d.safetensors
  - Name: omniact3d_kitti_finetune
    In Collection: OmniAct3D
    Config: configs/omniact3d/kitti_finetune.py
    Metadata:
      Training Data: Rendered streets and rooms, then KITTI
    Results:
      - Task: 3D Object Detection
        Dataset: 44 KITTI validation frames, as panoramas
        Metrics: {Car AP: 0.537, Car AOE: 0.19, Pedestrian AP: 0.438}
  - Name: omniact3d_streets
    In Collection: OmniAct3D
    Config: configs/omniact3d/streets.py
    Metadata:
      Training Data: Rendered streets
    Results:
      - Task: 3D Object Detection
        Dataset: 50 rendered streets
        Metrics: {mAP: 0.425, NDS3: 0.500}
