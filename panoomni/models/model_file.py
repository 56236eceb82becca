"""The model file: trained parts, spec and classes in one safetensors file. docs/formats.md describes it."""

import filecmp
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from mmengine.registry import MODELS
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from panoomni.errors import PanoOmniError
from panoomni.models.bundle import MODEL_FILE, Bundle, frozen_names, rename_frozen
from panoomni.models.class_requests import parse_classes
from panoomni.models.frozen.revisions import at_commit, downloaded_commit
from panoomni.models.layers import Trainable
from panoomni.models.migrations import FORMAT_VERSION, upgrade_network
from panoomni.models.network import Network
from panoomni.models.omniact3d import OmniAct3DNetwork, OpenDetector
from panoomni.models.omniact3d.open_detector.retarget import retarget
from panoomni.models.panogsdet import PanoGSDetNetwork
from panoomni.paths import ASSETS, atomic_write

SUFFIX = ".safetensors"
SHIPPED = {name: ASSETS / f"{name}{SUFFIX}" for name in ("omniact3d", "panogsdet")}
_METHODS: dict[str, Callable[..., Network]] = {one.method: one for one in (OmniAct3DNetwork, PanoGSDetNetwork)}
_REMEDY = "Use a whole copy of a model file that training wrote."


def is_shipped(model: str, name: str) -> bool:
    """Whether `model` names the shipped model `name`, or a copy of its file."""
    path = SHIPPED.get(model, Path(model))
    return path == SHIPPED[name] or (path.is_file() and filecmp.cmp(path, SHIPPED[name], shallow=False))


def build_part(spec: dict[str, Any]) -> Trainable:
    """One module from its spec. The registry's own `build` would import any dotted name that a file gave it."""
    name = spec.pop("type")
    kind = MODELS.module_dict.get(name)
    if kind is None or not issubclass(kind, Trainable):
        raise PanoOmniError(f"It needs the module '{name}'. Import the package that registers it before loading.")
    return kind(**spec)


def check_weights(module: nn.Module, weights: Mapping[str, Tensor], source: str | Path, remedy: str) -> None:
    """Refuse weights unless they are finite and have exactly a module's names and shapes.

    Args:
        module: What they are for.
        weights: A state dict.
        source: The file that they came from, for the message.
        remedy: What the message tells the user to do.
    """
    own = module.state_dict()
    faults = [f"it lacks {name}" for name in own if name not in weights]
    for name, weight in weights.items():
        if name not in own:
            faults.append(f"the model has no {name}")
        elif weight.shape != own[name].shape:
            faults.append(f"{name} is {tuple(weight.shape)} where the model has {tuple(own[name].shape)}")
        elif not weight.isfinite().all():
            faults.append(f"{name} holds NaN or infinity")
    if faults:
        more = f" (and {len(faults) - 1} more)" if len(faults) > 1 else ""
        raise PanoOmniError(f"{source} does not fit the model: {faults[0]}{more}. {remedy}")


def frozen_commits(network: Network) -> dict[str, str]:
    """The commit of each frozen network that `network` has from the hub, by its name in the spec."""
    return {name: commit for name in frozen_names(network.spec) if (commit := downloaded_commit(name))}


def save_model(network: Network, path: str | Path, weights: Mapping[str, Tensor] | None = None) -> None:
    """Write a model file.

    Args:
        network: It gives the spec and the classes.
        path: The file, which is replaced whole or not at all.
        weights: A state dict to store in place of the network's own. Either is stored in the precision that it has.
    """
    metadata = {
        "format_version": str(FORMAT_VERSION),
        "method": network.method,
        "classes": json.dumps(network.classes),
        "spec": json.dumps(network.spec),
        "commits": json.dumps(frozen_commits(network)),
    }
    tensors = {name: weight.cpu().contiguous() for name, weight in (weights or network.state_dict()).items()}
    with atomic_write(path) as partial:
        partial.write_bytes(save(tensors, metadata))


def read_model_file(path: Path) -> tuple[str, dict[str, Any], dict[str, Tensor], dict[str, str]]:
    """The method, the spec, the weights and the `frozen_commits` in a model file, in today's format."""
    if not path.is_file():
        raise PanoOmniError(f"There is no model file {path}. Training leaves best{SUFFIX} in its work_dir.")
    try:
        with safe_open(path, "pt") as file:
            metadata, names = file.metadata() or {}, file.keys()
            weights = {name: file.get_tensor(name) for name in names}
        version, method, spec = int(metadata["format_version"]), metadata["method"], json.loads(metadata["spec"])
        commits = json.loads(metadata.get("commits", "{}"))
    except (OSError, SafetensorError) as error:
        raise PanoOmniError(f"The model file {path} is damaged ({error}). {_REMEDY}") from error
    except (KeyError, ValueError) as error:
        raise PanoOmniError(f"{path} is not a panoomni model file. {_REMEDY}") from error
    if version > FORMAT_VERSION:
        raise PanoOmniError(f"{path} has format version {version}, which is newer. Upgrade panoomni.")
    if method not in _METHODS:
        raise PanoOmniError(f"{path} holds the method '{method}', which this release lacks. Upgrade panoomni.")
    try:
        upgrade_network(version, spec, weights)
    except (AttributeError, KeyError, TypeError) as error:
        raise PanoOmniError(f"The spec in {path} is not valid ({error!r}). {_REMEDY}") from error
    return method, spec, weights, commits


def _changed(
    network: Network, classes: str | Sequence[str] | None, detector_2d: str | None, depth_model: str | None
) -> Network:
    spec, weights = json.loads(json.dumps(network.spec)), dict(network.state_dict())
    if isinstance(network, PanoGSDetNetwork):
        if detector_2d:
            raise PanoOmniError("PanoGSDet has no 2D detector to replace. Leave out --detector, or use OmniAct3D.")
        if depth_model:
            spec["depth_model"] = depth_model
        if classes is not None:
            requests = parse_classes(classes, network.detector.classes if network.detector else ())
            if any(request.size_m for request in requests):
                raise PanoOmniError("PanoGSDet measures sizes itself. Give the classes' names alone.")
            spec["only_classes"] = [request.name for request in requests]
    elif depth_model:
        raise PanoOmniError(f"{network.method} has no use for a depth model. Add --model panogsdet.")
    elif isinstance(network.detector, OpenDetector):
        spec, weights = retarget(spec, weights, network.detector.learnt_classes, classes, detector_2d)
    else:
        raise PanoOmniError(
            f"A model on {type(network.detector).__name__} keeps the classes and the detector of its config. Leave "
            "out --classes and --detector."
        )
    changed = _METHODS[network.method](build_part, **spec)
    changed.load_state_dict(weights)
    return changed


def load_model(
    path: str | Path,
    *,
    classes: str | Sequence[str] | None = None,
    detector_2d: str | None = None,
    depth_model: str | None = None,
) -> Network:
    """The network in a model file, a bundle or one of `SHIPPED`, on the CPU in eval mode. Nothing is run as code.

    Args:
        classes: What to report, as `parse_classes` reads it. OmniAct3D asks its 2D detector for classes that it lacks,
            and a text-prompted one for any that are left.
        detector_2d: OmniAct3D: a Hugging Face 2D detector, by hub name or folder, in place of its own.
        depth_model: PanoGSDet: a Hugging Face metric depth model, likewise, to give the range.
    """
    path = SHIPPED.get(str(path), Path(path))
    if path.suffix.lower() == ".py":
        raise PanoOmniError(f"{path} is a config, which is a program. Use best{SUFFIX} from its work_dir.")
    if path.suffix.lower() in (".pth", ".pt", ".ckpt", ".pkl", ".bin"):
        remedy = f"Use the model file {path.with_suffix(SUFFIX)}"
        if path.is_file() and not path.with_suffix(SUFFIX).exists():
            remedy = f"No {SUFFIX} model file is beside it. If you trust it, run it with ERPDet3DInferencer"
        raise PanoOmniError(f"{path} is a training checkpoint, which can run code. {remedy}.")
    bundle = Bundle(path) if path.is_dir() else None
    method, spec, weights, commits = read_model_file(path / MODEL_FILE if bundle else path)
    try:
        if bundle:
            bundle.locate(spec)
        rename_frozen(spec, lambda name: at_commit(name, commits.get(name)))
        network = _METHODS[method](build_part, **spec)
    except PanoOmniError as error:
        raise PanoOmniError(f"The model file {path} cannot be loaded. {error}") from error
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise PanoOmniError(f"The spec in {path} is not valid ({error!r}). {_REMEDY}") from error
    check_weights(network, weights, path, _REMEDY)
    network.load_state_dict(weights)
    if classes is not None or detector_2d or depth_model:
        network = _changed(network, classes, detector_2d, depth_model)
    return network.eval()
