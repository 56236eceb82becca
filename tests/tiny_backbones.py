"""Tiny random models of real transformers classes, saved to folders as a user's own would be."""

import json
import string

import pytest
import torch
import transformers as hf

BLOCKS = dict(hidden_size=32, intermediate_size=32, num_hidden_layers=2, num_attention_heads=2)
DETR = dict(d_model=32, encoder_ffn_dim=32, decoder_ffn_dim=32, encoder_layers=1, num_queries=12)
VOC = ["aeroplane", "bicycle", "car", "chair", "diningtable", "motorbike", "person", "sofa", "tvmonitor"]
LABELS = dict(id2label=dict(enumerate(VOC)), label2id={name: index for index, name in enumerate(VOC)})
SQUARE = dict(height=64, width=64)


def _resnet(**more):
    return hf.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16, 24, 32], depths=[1, 1, 1, 1], **more)


def _owl(family, folder):
    tokens = [*string.ascii_lowercase, *(letter + "</w>" for letter in string.ascii_lowercase)]
    tokens = ["!", *tokens, "<|startoftext|>", "<|endoftext|>"]
    (folder / "vocab.json").write_text(json.dumps({token: index for index, token in enumerate(tokens)}))
    (folder / "merges.txt").write_text("#version: 0.2\n")
    hf.CLIPTokenizer.from_pretrained(folder, pad_token="!").save_pretrained(folder)
    text = dict(BLOCKS, vocab_size=len(tokens), max_position_embeddings=32)
    config = getattr(hf, f"{family}Config")(
        text_config=text, vision_config=dict(BLOCKS, image_size=64, patch_size=16), projection_dim=32
    )
    model = getattr(hf, f"{family}ForObjectDetection")(config)
    for weight in [*model.box_head.parameters(), *model.class_head.parameters()]:
        weight.data.normal_(0, 0.1)
    return model, getattr(hf, f"{family}ImageProcessor")(size=SQUARE)


def _grounding_dino(folder):
    # The model knows BERT's special tokens by their ids.
    tokens = [f"[unused{index}]" for index in range(1030)]
    special = {0: "[PAD]", 100: "[UNK]", 101: "[CLS]", 102: "[SEP]", 103: "[MASK]", 1012: ".", 1029: "?"}
    for index, token in (special | dict(enumerate(["fork", "##lift", "pallet", "traffic", "cone"], 200))).items():
        tokens[index] = token
    (folder / "vocab.txt").write_text("\n".join(tokens))
    hf.BertTokenizer.from_pretrained(folder).save_pretrained(folder)
    swin = hf.SwinConfig(embed_dim=8, depths=[1, 1, 1], num_heads=[1, 1, 1], window_size=2, out_indices=[2, 3])
    text = dict(BLOCKS, model_type="bert", vocab_size=len(tokens))
    config = hf.GroundingDinoConfig(
        backbone_config=swin, text_config=text, decoder_layers=2, num_feature_levels=2, max_text_len=16, **DETR
    )
    return hf.GroundingDinoForObjectDetection(config), hf.GroundingDinoImageProcessor(do_resize=False)


def _rt_detr(_):
    backbone = hf.RTDetrResNetConfig(
        embedding_size=8, hidden_sizes=[8, 16, 24, 32], depths=[1] * 4, out_indices=[2, 3, 4]
    )
    sizes = dict(encoder_in_channels=[16, 24, 32], encoder_hidden_dim=32, decoder_in_channels=[32] * 3)
    config = hf.RTDetrConfig(backbone_config=backbone, decoder_layers=1, **sizes, **DETR, **LABELS)
    return hf.RTDetrForObjectDetection(config), hf.RTDetrImageProcessor(size=SQUARE)


def _depth_anything(kind):
    backbone = hf.Dinov2Config(**BLOCKS, image_size=56, out_indices=[1, 2], reshape_hidden_states=False)
    sizes = dict(reassemble_hidden_size=32, neck_hidden_sizes=[8, 8], reassemble_factors=[2, 1], fusion_hidden_size=8)
    config = hf.DepthAnythingConfig(
        backbone_config=backbone, depth_estimation_type=kind, max_depth=6, initializer_range=0.15, **sizes
    )
    return hf.DepthAnythingForDepthEstimation(config), hf.DPTImageProcessor(size=dict(height=56, width=56))


def _zoedepth(_):
    backbone = hf.Dinov2Config(
        **BLOCKS | dict(num_hidden_layers=4), image_size=56, out_indices=[1, 2, 3, 4], reshape_hidden_states=False
    )
    sizes = dict(neck_hidden_sizes=[8] * 4, fusion_hidden_size=8, bottleneck_features=8, bin_embedding_dim=8)
    config = hf.ZoeDepthConfig(backbone_config=backbone, initializer_range=0.15, **sizes)
    return hf.ZoeDepthForDepthEstimation(config), hf.ZoeDepthImageProcessor(
        size=dict(height=56, width=56), ensure_multiple_of=14, do_pad=False
    )


_MAKERS = {
    "owlvit": lambda folder: _owl("OwlViT", folder),
    "owlv2": lambda folder: _owl("Owlv2", folder),
    "grounding-dino": _grounding_dino,
    "rt_detr": _rt_detr,
    "yolos": lambda _: (
        hf.YolosForObjectDetection(hf.YolosConfig(**BLOCKS, **LABELS, image_size=[64, 64], num_detection_tokens=6)),
        hf.YolosImageProcessor(size=dict(shortest_edge=64, longest_edge=128)),
    ),
    "vit": lambda _: (hf.ViTForImageClassification(hf.ViTConfig(**BLOCKS, image_size=32)), hf.ViTImageProcessor()),
    "resnet": lambda _: (hf.ResNetForImageClassification(_resnet()), hf.ConvNextImageProcessor()),
    "convnext": lambda _: (
        hf.ConvNextModel(hf.ConvNextConfig(hidden_sizes=[8, 16, 24, 32], depths=[1] * 4)),
        hf.ConvNextImageProcessor(),
    ),
    "dinov2": lambda _: (hf.Dinov2Model(hf.Dinov2Config(**BLOCKS, image_size=56)), hf.BitImageProcessor()),
    "dinov3_vit": lambda _: (
        hf.DINOv3ViTModel(hf.DINOv3ViTConfig(**BLOCKS, num_register_tokens=4)),
        hf.ViTImageProcessor(),
    ),
    "vit_mae": lambda _: (hf.ViTMAEModel(hf.ViTMAEConfig(**BLOCKS)), hf.ViTImageProcessor()),
    "zoedepth": _zoedepth,
    "glpn": lambda _: (
        hf.GLPNForDepthEstimation(
            hf.GLPNConfig(depths=[1] * 4, hidden_sizes=[8] * 4, num_attention_heads=[1] * 4, decoder_hidden_size=8)
        ),
        hf.GLPNImageProcessor(),
    ),
    "depth_anything metric": lambda _: _depth_anything("metric"),
    "depth_anything relative": lambda _: _depth_anything("relative"),
}


def save_tiny(kind, root):
    """The folder below `root` of a tiny model of this kind. The test is skipped if transformers is too old for it."""
    folder = root / kind
    if kind.split()[0] not in hf.CONFIG_MAPPING or (
        "metric" in kind and not hasattr(hf.DepthAnythingConfig(), "max_depth")
    ):
        pytest.skip(f"transformers {hf.__version__} has no {kind}")
    if not folder.exists():
        folder.mkdir(parents=True)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            for part in _MAKERS[kind](folder):
                part.save_pretrained(folder)
    return str(folder)
