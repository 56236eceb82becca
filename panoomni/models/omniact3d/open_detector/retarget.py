"""Other classes or another 2D detector for a trained model, with no training."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

import torch
from torch import Tensor

from panoomni.errors import PanoOmniError
from panoomni.models.class_requests import ClassRequest, parse_classes
from panoomni.models.frozen.detector_2d import ClosedDetector
from panoomni.models.frozen.names import name_key
from panoomni.models.frozen.pretrained import DEFAULT_PROMPTED_DETECTOR
from panoomni.models.frozen.prompted import prompted_family
from panoomni.models.omniact3d.open_detector.finders import RIDER_PARTS, detector_names
from panoomni.models.omniact3d.open_detector.priors import ANY_SIZE, BUILT_IN, ClassPrior
from panoomni.models.omniact3d.open_detector.proposal_head import select_classes

_HEAD_OUTPUTS = ("detector.proposal_head.out.0.weight", "detector.proposal_head.out.0.bias")


def _requested_prior(request: ClassRequest, stored: ClassPrior | None) -> ClassPrior:
    prior = stored or BUILT_IN.get(request.name, ANY_SIZE)
    if stored is None and not prior.sources:
        prior = replace(prior, sources=(request.name,))
    if request.size_m is None:
        return prior
    if prior.scale_spread:
        prior = ClassPrior(request.size_m, sources=prior.sources)
    return replace(prior, size_m=request.size_m, large_size_m=None, grounded=prior.grounded and not request.raised)


def _claim_sources(priors: Mapping[str, ClassPrior]) -> set[str]:
    owners: dict[str, str] = {}
    for name, prior in priors.items():
        for source in prior.sources or ():
            if (owner := owners.setdefault(name_key(source), name)) != name:
                raise PanoOmniError(
                    f"'{owner}' and '{name}' are both the 2D detector's '{source}'. Ask for one of them."
                )
    return set(owners)


def rows_by_name(codes: Tensor, before: Sequence[str], after: Sequence[str]) -> Tensor:
    """Carry learnt codes over to other classes.

    Args:
        codes: (len(before), D), a row for each class.
        before, after: The old and the new class names.

    Returns:
        (len(after), D). A new class gets the mean of the old ones.
    """
    return torch.stack([codes[before.index(name)] if name in before else codes.mean(0) for name in after])


def retarget(
    spec: Mapping[str, Any],
    weights: Mapping[str, Tensor],
    learnt: Sequence[str],
    classes: str | Sequence[str] | None,
    detector_2d: str | None,
) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Change a model on the open detector as `load_model` describes.

    Args:
        spec: The model's spec.
        weights: Its weights by name.
        learnt: The classes of its proposal head, in order. They stay with that head.
        classes: What to report, as `parse_classes` reads it.
        detector_2d: A 2D detector in place of its own.

    Returns:
        The new spec and weights.
    """
    detector = spec["detector"]
    before, riders = list(detector["classes"]), detector["riders"]
    priors = {name: ClassPrior(**fields) for name, fields in detector["priors"].items()}
    for name, prior in priors.items():
        if prior.sources is None:
            priors[name] = replace(prior, sources=() if name in learnt else (name,))
    stored = list(priors)
    requests = [] if classes is None else parse_classes(classes, [*stored, *BUILT_IN])
    priors |= {request.name: _requested_prior(request, priors.get(request.name)) for request in requests}

    names = detector_names(detector_2d or detector["detector_2d"])
    closed = [ClosedDetector(name) for name in names if not prompted_family(name)]

    def needs_prompt(name: str) -> bool:
        if name == riders:
            return not any(all(map(one.ids_of, RIDER_PARTS)) for one in closed)
        return name not in learnt and not any(one.ids_of(own) for one in closed for own in priors[name].sources or ())

    wanted, prompted = [request.name for request in requests] or before, len(closed) < len(names)
    if (lacking := [name for name in wanted if needs_prompt(name)]) and not prompted:
        if not detector_2d:
            names, prompted = [*names, DEFAULT_PROMPTED_DETECTOR], True
        elif requests or lacking == wanted:
            raise PanoOmniError(
                f"'{detector_2d}' has no class named {', '.join(lacking)}. Use a text-prompted detector, such as "
                f"{DEFAULT_PROMPTED_DETECTOR}, or ask for some of these classes: {', '.join(closed[0].label_ids)}."
            )
        else:
            logging.getLogger(__name__).warning("'%s' cannot find %s.", detector_2d, ", ".join(lacking))
            wanted = [name for name in wanted if name not in lacking]
    # No prompts for context: each would compete with the wanted ones for every box.
    taken = _claim_sources({name: priors[name] for name in wanted})
    context = [name for name in stored if name not in wanted and not needs_prompt(name)]
    context = [name for name in context if taken.isdisjoint(map(name_key, priors[name].sources or ()))]
    everything = [*wanted, *context]
    for name in everything:
        if not needs_prompt(name):
            found = (own for own in priors[name].sources or () if any(one.ids_of(own) for one in closed))
            priors[name] = replace(priors[name], sources=tuple(found))

    changes: dict[str, Any] = {"classes": wanted, "context_classes": context}
    changes |= {"detector_2d": names[0] if len(names) == 1 else names}
    changes |= {"priors": {name: asdict(priors[name]) for name in everything}}
    spec = {**spec, "detector": {**detector, **changes, "riders": riders if riders in everything else None}}
    weights, key = dict(weights), "detector.box_head.class_codes.weight"
    if detector["heads"] is not None:
        weights |= {key: rows_by_name(weights[key], before, wanted)} if key in weights else {}
        order = [learnt.index(name) for name in everything if name in learnt]
        weights |= {key: select_classes(weights[key], order) for key in _HEAD_OUTPUTS if learnt}
    if aghe := spec.get("aghe"):
        taught = [name for index, name in enumerate(before) if index not in aghe["skip_labels"]]
        skipped = [index for index, name in enumerate(wanted) if name not in taught]
        spec["aghe"] = {**aghe, "num_classes": len(wanted), "skip_labels": skipped}
        weights["aghe.class_codes"] = rows_by_name(weights["aghe.class_codes"], before, wanted)
    return spec, weights
