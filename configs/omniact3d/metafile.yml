# Results are our own: docs/results.md has their method.
Collections:
  - Name: OmniAct3D
    Metadata:
      Architecture: [DETR, DINOv2, ERGA-Ray, VARC, AGHE]
      Training Resources: 2 CPU cores
    Paper:
      Title: "OmniAct3D: Leveraging Foundation Geometry and Evidence-Grounded Reasoning for Panoramic 3D Detection"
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
        Dataset: 159 KITTI validation frames, as panoramas
        Metrics: {Car AP: 0.458, Car AOE: 0.32, Pedestrian AP: 0.483}
    Weights: panoomni/assets/omniact3d.safetensors
  - Name: omniact3d_streets
    In Collection: OmniAct3D
    Config: configs/omniact3d/streets.py
    Metadata:
      Training Data: Rendered streets
    Results:
      - Task: 3D Object Detection
        Dataset: 100 rendered streets
        Metrics: {mAP: 0.439, NDS3: 0.457}
