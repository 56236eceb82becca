"""Installs the package and the `panoomni` command. `panoomni setup` then adds the training stack."""

import re
from pathlib import Path

from setuptools import find_packages, setup

ROOT = Path(__file__).parent
# The projects that have code of their own, which a config names in `custom_imports`.
PROJECTS = {
    f"panoomni_{name.lower()}": f"projects/{name}/panoomni_{name.lower()}"
    for name in ("ablations", "BEVDet", "DETR3D", "TR3D")
}

setup(
    name="panoomni",
    version=re.findall(r'__version__ = "(.+)"', (ROOT / "panoomni/__init__.py").read_text(encoding="utf-8"))[0],
    description="3D object detection from one 360-degree panorama, as an mmdet3d plugin",
    long_description=(ROOT / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    python_requires=">=3.10",
    packages=[*find_packages(include=["panoomni", "panoomni.*"]), "panoomni.configs", *PROJECTS],
    package_dir={"panoomni.configs": "configs", **PROJECTS},
    package_data={
        "panoomni": ["py.typed", "assets/*"],
        "panoomni.configs": ["**/*.py", "**/*.yml", "**/*.md"],
        **{name: ["py.typed"] for name in PROJECTS},
    },
    install_requires=[
        "av>=14.1,<19",  # 19 drops `metadata_errors`, without which earlier ones refuse a title that is not UTF-8
        "defusedxml",
        "filelock",
        "isal>=1.6",
        "jinja2>=3",
        "mmengine>=0.10",
        "numpy>=1.23",
        'openvino>=2025.4; platform_machine == "x86_64" or platform_machine == "AMD64"',
        "packaging",
        # On older stacks it would upgrade Pillow.
        'pi-heif; python_version >= "3.11"',
        "pillow>=9.4",
        "pypcd4>=1.5",
        "pyyaml",
        "safetensors>=0.4",
        "scipy>=1.9",
        "shapely>=2",
        "timm>=0.9",
        "tokenizers",
        "torch>=2.1",
        "torchvision>=0.16",
        "tqdm",
        "transformers>=4.40",
        "trimesh",
        "viser>=1.1",
        "websockets>=15",
    ],
    extras_require={
        # onnx imports ml_dtypes, whose later releases need numpy 2. The training stack needs numpy 1.
        "export": ["ml_dtypes<0.6", "onnx", "onnxruntime"],
        "dev": [
            "gsplat",
            "hypothesis",
            "mypy",
            "onnx",
            "onnxruntime",
            "pillow-heif",
            "playwright",
            "py360convert",
            "pytest",
            "pytest-xdist",
            "ruff",
            "types-PyYAML",
        ],
    },
    entry_points={"console_scripts": ["panoomni = panoomni.cli.main:main"]},
)
