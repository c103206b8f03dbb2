"""Exporting a PyTorch network to a model directory, with its ONNX output checked against PyTorch's."""

import warnings
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from safetensors.torch import save

from mammoseg.core.errors import MammosegError
from mammoseg.core.filesystem import write_atomically, write_file
from mammoseg.core.types import FloatArray
from mammoseg.inference.model_card import CARD_FILE, ONNX_FILE, PROPOSAL_ONNX_FILE, WEIGHTS_FILE, ModelCard
from mammoseg.inference.runtime import CPU_PROVIDER, create_session
from mammoseg.networks import Network
from mammoseg.training.engine.global_state import preserve_global_state

_FLOAT_TOLERANCE, _INT8_TOLERANCE = 0.01, 0.1  # as fractions of the output's largest magnitude
_MIN_FLOAT16_ELEMENTS = 2048  # smaller tensors, such as normalisation statistics, stay in float32
_MIN_INT8_ELEMENTS = 65536  # smaller kernels save little space, and are the most sensitive to rounding


def write_model(
    network: Network,
    card: ModelCard,
    check_pixels: FloatArray,
    directory: Path,
    *,
    store_float16: bool = True,
    int8: bool = False,
) -> None:
    """Write a model directory. The card is written last.

    Args:
        network: The network. It is moved to the CPU.
        card: Its model card.
        check_pixels: An input (H, W) on which ONNX Runtime must reproduce PyTorch's output.
        directory: The model directory.
        store_float16: Store large tensors in float16, at half the size. They still compute in float32.
        int8: In the ONNX file, store large weights as integers, and multiply the linear layers' as such.
    """
    network = network.cpu().float().eval().to(memory_format=torch.contiguous_format)
    tensors = {}
    for key, tensor in network.state_dict().items():
        is_large = tensor.numel() >= _MIN_FLOAT16_ELEMENTS
        tensors[key] = (tensor.half() if store_float16 and is_large else tensor).contiguous().clone()
    network_by_filename = {ONNX_FILE: network}
    if network.scout:
        network_by_filename[PROPOSAL_ONNX_FILE] = network.scout

    with ExitStack() as stack:  # no file is replaced until all have passed the check
        for filename, served_network in network_by_filename.items():
            model = _convert_to_onnx(served_network)
            if int8:
                model = _quantize_linear_layers(model)
                _store_kernels_as_int8(model)
            if store_float16:
                _store_as_float16(model)
            path = stack.enter_context(write_atomically(directory / filename))
            path.write_bytes(model.SerializeToString())
            _check_export(served_network, path, check_pixels, _INT8_TOLERANCE if int8 else _FLOAT_TOLERANCE)
        (directory / CARD_FILE).unlink(missing_ok=True)  # an old card must never be beside a new network
    write_file(directory / WEIGHTS_FILE, save(tensors))
    card.save(directory)


def _check_export(network: Network, path: Path, pixels: FloatArray, tolerance: float) -> None:
    image = np.ascontiguousarray(pixels, np.float32)[None, None]
    with torch.no_grad():
        expected = network(torch.from_numpy(image.copy())).numpy()
    (actual,) = create_session(path, 1, {CPU_PROVIDER: {}}).run(None, {"image": image})
    difference = np.abs(actual - expected).max()
    if not difference <= tolerance * max(1.0, np.abs(expected).max()):  # also true for NaN
        raise MammosegError(f"the exported network differs from PyTorch's by up to {difference:.3g}")


def _convert_to_onnx(network: Network) -> onnx.ModelProto:
    dynamic = torch.export.Dim.DYNAMIC
    example = torch.zeros(1, 1, 4 * network.stride + 3, 5 * network.stride + 5)
    with preserve_global_state(), warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            network,
            (example,),
            input_names=["image"],
            output_names=["logits"],
            dynamic_shapes=({2: dynamic, 3: dynamic},),
            dynamo=True,
            verbose=False,
        )
    model = program.model_proto  # type: ignore[union-attr]
    graph = model.graph
    # The exporter's metadata holds stack traces, with the paths of the machine that trained.
    for message in (model, graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        message.ClearField("metadata_props")
    graph.ClearField("value_info")
    return model


def _quantize_linear_layers(model: onnx.ModelProto) -> onnx.ModelProto:
    from onnxruntime.quantization import quantize_dynamic

    with TemporaryDirectory() as temporary_directory:
        path = Path(temporary_directory, ONNX_FILE)
        helper.set_model_props(model, {"onnx.quant.pre_process": "onnxruntime.quant"})  # the exporter has optimised it
        onnx.save(model, path)
        # `reduce_range` uses seven bits for a weight, since eight overflow on processors without VNNI.
        quantize_dynamic(path, path, op_types_to_quantize=["MatMul"], per_channel=True, reduce_range=True)
        return onnx.load(path)


def _store_kernels_as_int8(model: onnx.ModelProto) -> None:
    """Each output channel has its own scale. ONNX Runtime converts the kernels back to float32 when it loads them."""
    for tensor in list(model.graph.initializer):
        is_kernel = tensor.data_type == TensorProto.FLOAT and len(tensor.dims) == 4
        if not is_kernel or np.prod(tensor.dims) < _MIN_INT8_ELEMENTS:
            continue
        name, kernel = tensor.name, numpy_helper.to_array(tensor)
        scale = np.maximum(np.abs(kernel).max(axis=(1, 2, 3), keepdims=True), 1e-12) / np.float32(127)
        tensor.CopyFrom(numpy_helper.from_array(np.rint(kernel / scale).astype(np.int8), f"{name}.int8"))
        model.graph.initializer.append(numpy_helper.from_array(scale, f"{name}.scale"))
        model.graph.node.insert(0, helper.make_node("Mul", [f"{name}.float", f"{name}.scale"], [name]))
        model.graph.node.insert(0, helper.make_node("Cast", [f"{name}.int8"], [f"{name}.float"], to=TensorProto.FLOAT))


def _store_as_float16(model: onnx.ModelProto) -> None:
    for tensor in model.graph.initializer:
        if tensor.data_type == TensorProto.FLOAT and np.prod(tensor.dims) >= _MIN_FLOAT16_ELEMENTS:
            name, float16_name = tensor.name, f"{tensor.name}.half"
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float16), float16_name))
            model.graph.node.insert(0, helper.make_node("Cast", [float16_name], [name], to=TensorProto.FLOAT))
