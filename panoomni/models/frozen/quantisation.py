"""A graph's convolutions and matrix products in int8, from the ranges that their inputs had on sample images.

A layer is known by the signs of its weights, which no version of transformers and no folding of batch norm changes.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from panoomni.models.frozen.runtime import core, openvino, settings, weight_limit

Array = NDArray[Any]
# How much of the difference between channels is moved into the weights (SmoothQuant; Xiao et al., 2023), and how far
# the range exceeds what was seen. A value that is cut off does more harm than a coarse one.
_CONVS, _LINEARS = (0.35, 1.5), (0.75, 1.2)


def _layers(graph: Any) -> Iterator[tuple[str, Any, Array]]:
    """Each layer's key, node and weights (outputs, inputs, ...). Narrow ones, such as the first, stay floats."""
    varies = {one.get_name() for one in graph.get_parameters()}
    for node in graph.get_ordered_ops():
        sources = [one.get_node() for one in node.input_values()]
        if node.get_type_name() != "ShapeOf" and any(one.get_name() in varies for one in sources):
            varies.add(node.get_name())
        is_linear = node.get_type_name() == "MatMul" and [*node.get_attributes().values()] == [False, True]
        if (is_linear or node.get_type_name() == "Convolution") and node.get_name() in varies:
            weights = sources[1].data if sources[1].get_type_name() == "Constant" else np.zeros((1, 1))
            if min(weights.shape[:2]) >= 64:
                signs = np.signbit(weights.reshape(len(weights), -1)[:8]).tobytes()
                yield hashlib.sha256(signs).hexdigest()[:12], node, weights


def measure_ranges(graph: Any, samples: Iterable[Array], convolutions_only: bool = False) -> dict[str, Array]:
    """For each layer, the least, the greatest and the mean value (3, inputs) of each channel on batches of images."""
    ov, keys, outputs = openvino(), [], []
    for key, node, weights in _layers(graph):
        if convolutions_only and weights.ndim != 4:
            continue
        values = node.input_value(0)
        axes = [0, 2, 3] if weights.ndim == 4 else list(range(len(values.get_partial_shape()) - 1))
        reducers = (ov.opset13.reduce_min, ov.opset13.reduce_max, ov.opset13.reduce_mean)
        keys.append(key)
        outputs += [reduce(values, axes) for reduce in reducers]
    compiled = core().compile_model(ov.Model(outputs, graph.get_parameters()), "CPU", settings(False))
    seen = defaultdict(list)
    for images in samples:
        results = compiled(images).to_tuple()
        for index, key in enumerate(keys):
            seen[key].append(results[3 * index : 3 * index + 3])
    # Not quite the extremes, so that one odd image does not coarsen all the others.
    return {
        key: np.stack([np.quantile(low, 0.1, 0), np.quantile(high, 0.9, 0), mean.mean(0)]).astype(np.float16)
        for key, (low, high, mean) in ((key, np.stack(rows, 1)) for key, rows in seen.items())
    }


def _spans(seen: Array, readers: list[Array], smoothing: float, margin: float) -> Array:
    """What 256 levels are to cover in each channel, given the spans that were seen and the weights that read them."""
    seen = np.maximum(seen, 1e-3 * seen.max())
    sizes = np.max([abs(weights).reshape(*weights.shape[:2], -1).max((0, 2)) for weights in readers], 0)
    wanted = seen**smoothing / np.maximum(sizes, 0.1 * np.median(sizes)) ** (1 - smoothing)
    return margin * wanted * (seen / wanted).max()


def _units(weights: Array) -> Array:
    """The step (outputs, 1, 1) to which each output's weights (outputs, inputs, taps) are rounded.

    Without VNNI, the products of two neighbouring inputs are summed in 16 bits. That holds 255 times 128, so the
    limit is on the sum of their weights. Rounding may add 1 to it.
    """
    largest = abs(weights).max((1, 2), keepdims=True)
    if weight_limit() < 127:
        largest = np.maximum(largest, abs(weights[:, :-1:2] + weights[:, 1::2]).max((1, 2), keepdims=True))
    return largest / 127 + 1e-20


def _is_bias(node: Any) -> bool:
    return node.get_type_name() == "Add" and node.input_value(1).get_node().get_type_name() == "Constant"


def _round(values: Any, high: float, targets: Iterable[Any]) -> None:
    """Make the inputs `targets` read `values` in 256 levels from 0 to `high`."""
    rounded = openvino().opset13.fake_quantize(values, *np.array([0, high] * 2, np.float32), 256)
    for target in targets:
        target.replace_source_output(rounded.output(0))


def _product(node: Any, whole: Array, units: Array) -> Any:
    """The output of the layer `node` with the weights `whole` times `units`, one for each output channel."""
    ops, values = openvino().opset13, node.input_value(0)
    # Without VNNI, OpenVINO's 1 x 1 convolution is twice as quick as its matrix product.
    as_conv = whole.ndim == 2 and weight_limit() < 127
    whole = whole[..., None, None] if as_conv else whole
    units = units.astype(np.float32).reshape(-1, *[1] * (whole.ndim - 1))
    weights = ops.multiply(ops.convert(ops.constant(whole.astype(np.int8)), "f32"), units)
    if not as_conv:
        node.input(1).replace_source_output(weights.output(0))
        return node.output(0)
    pixels = ops.reshape(values, [-1, *whole.shape[1:]], False)
    product = ops.convolution(pixels, weights, [1, 1], [0, 0], [0, 0], [1, 1])
    shape = ops.concat([ops.slice(ops.shape_of(values), [0], [-1], [1]), ops.constant([len(whole)], np.int64)], 0)
    node.output(0).replace(output := ops.reshape(product, shape, False).output(0))
    return output


def quantise(graph: Any, ranges: Mapping[str, Array]) -> int:
    """Change `graph` in place, and return how many of its layers had `ranges`."""
    ops, readers = openvino().opset13, defaultdict(list)
    for key, node, weights in _layers(graph):
        if key in ranges:
            readers[node.input_value(0).get_node().get_name()].append((node, weights, ranges[key].astype(np.float32)))
    for layers in readers.values():
        source, (_, first, (low, high, mean)) = layers[0][0].input_value(0), layers[0]
        is_conv = first.ndim == 4
        shape = (1, -1, 1, 1) if is_conv else (1,) * (len(source.get_partial_shape()) - 1) + (-1,)
        low = 0 * low if is_conv else low  # it pads with zeros, and comes after a ReLU
        if is_conv and len(source.get_target_inputs()) > 1:  # a ResNet's trunk, whose additions must see these values
            if source.get_node().get_type_name() == "MaxPool":  # rounded first, it pools bytes, which is quicker
                source = source.get_node().input_value(0)
            steps = np.ones_like(low)
            _round(source, high.max(), source.get_target_inputs())
        else:
            steps = _spans(high - low, [weights for _, weights, _ in layers], *(_CONVS if is_conv else _LINEARS))
            low = low if is_conv else (low + high - steps) / 2
            factors, offsets = (one.astype(np.float32).reshape(shape) for one in (1 / steps, -low / steps))
            levels = ops.multiply(source, factors) if is_conv else ops.add(ops.multiply(source, factors), offsets)
            _round(levels, 1, [node.input(0) for node, *_ in layers])
        for node, weights, _ in layers:
            flat = weights.reshape(*weights.shape[:2], -1)
            scaled = flat * steps[:, None]
            units = _units(scaled)
            whole = np.round(scaled / units)
            # The bias takes in the shift of the range, and the mean error that rounding the weights makes.
            shift = flat.sum(-1) @ mean - (whole * units).sum(-1) @ ((mean - low) / steps)
            output = _product(node, whole.reshape(weights.shape), units)
            (target, *rest), shift = output.get_target_inputs(), shift.astype(np.float32).reshape(shape)
            if not rest and _is_bias(bias := target.get_node()):
                bias.input(1).replace_source_output(ops.constant(bias.input_value(1).get_node().data + shift).output(0))
            else:
                shifted = ops.add(output, shift).output(0)
                for one in (target, *rest):
                    one.replace_source_output(shifted)
    graph.validate_nodes_and_infer_types()
    return sum(map(len, readers.values()))
