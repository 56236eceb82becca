# Results are our own: docs/results.md has their method.
Collections:
  - Name: PanoGSDet
    Metadata:
      Architecture: [DINOv2, PanoFormer, Semantic Gaussians, TR3D]
      Training Resources: 1 H100
    Paper:
      Title: "Towards Accurate Single Panoramic 3D Detection: A Semantic Gaussian Centric Approach"
      URL: https://arxiv.org/abs/2605.14601
    README: configs/panogsdet/README.md
Models:
  - Name: panogsdet_rooms
    In Collection: PanoGSDet
    Config: configs/panogsdet/rooms.py
    Metadata:
      Training Data: Rendered rooms
    Results:
      - Task: 3D Object Detection
        Dataset: 200 rectangular rendered rooms, predicted depth
        Metrics: {mAP@0.25: 0.761, mAP@0.50: 0.554}
    Weights: panoomni/assets/panogsdet.safetensors
  - Name: panogsdet_rooms_lifting
    In Collection: PanoGSDet
    Config: configs/panogsdet/rooms_lifting.py
    Metadata:
      Training Data: Rendered rooms
    Results:
      - Task: 3D Object Detection
        Dataset: 200 rectangular rendered rooms, predicted depth
        Metrics: {mAP@0.25: 0.747, mAP@0.50: 0.532}
