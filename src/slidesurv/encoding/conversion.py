"""An encoder in OpenVINO's format, converted once and kept in the cache folder."""

import io
import logging
import shutil
import warnings
from contextlib import redirect_stdout
from importlib.metadata import version
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from slidesurv.encoding.encoder import Encoder
from slidesurv.encoding.no_telemetry import import_nncf, import_openvino
from slidesurv.encoding.probes import calibration_tiles, probe_tiles
from slidesurv.errors import InputError
from slidesurv.files import cache_folder, digest, writing_cache
from slidesurv.progress import notify

MODEL, EXPECTED = "model.xml", "expected.npy"
TILES_AT_ONCE = 4  # A core reads the weights once for them all. More tiles than this gain nothing.
_REVISION = 2  # Raise it when a change to the network or the probes makes cached conversions stale.


class ConversionError(InputError):
    """OpenVINO cannot express this network."""


def converted(encoder: Encoder, tile_size: int, *, int8: bool) -> Path:
    """A folder with the model, and the fp32 network's vectors for the probe tiles."""
    key = digest([_REVISION, encoder.digest, tile_size, int8, version("openvino")])
    folder = cache_folder("encoders") / key
    if folder.is_dir():
        return folder
    scratch = folder.with_suffix(".partial")
    with writing_cache(folder.parent):
        folder.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(folder.with_suffix(".lock")):
            if not folder.is_dir():
                notify(f"Preparing {encoder.name} for this processor. Later runs skip this step.")
                model, expected = _quantise(encoder, tile_size) if int8 else _convert(encoder, tile_size)
                _save(model, expected, scratch)
                scratch.rename(folder)
    return folder


def _convert(encoder: Encoder, tile_size: int) -> tuple[Any, np.ndarray]:
    import torch

    from slidesurv.encoding.class_token import shorten_last_block
    from slidesurv.encoding.network import load_network

    openvino = import_openvino()
    network = load_network(encoder, tile_size)
    probes = torch.from_numpy(probe_tiles(tile_size))
    expected = network(probes).numpy()
    shorten_last_block(network)
    example = probes[:1].repeat(TILES_AT_ONCE, 1, 1, 1)
    with warnings.catch_warnings():
        # Tracing warns that it fixes the input's shape, which is the intent.
        warnings.simplefilter("ignore")
        try:
            traced = torch.jit.trace(network, example, check_trace=False)
            model = openvino.convert_model(traced, example_input=example, input=list(example.shape))
        except (RuntimeError, openvino.frontend.OpConversionFailure) as error:
            raise ConversionError(
                f"OpenVINO cannot convert {encoder.name}, so --precision int8 is not available for it."
            ) from error
    return model, expected


def _quantise(encoder: Encoder, tile_size: int) -> tuple[Any, np.ndarray]:
    nncf = import_nncf()
    source = converted(encoder, tile_size, int8=False)
    model = import_openvino().Core().read_model(source / MODEL)
    batches = list(calibration_tiles(tile_size).reshape(-1, *model.input().shape))
    # Layers that see one token cost nothing, and one sample a tile is too few to find their range.
    token = import_openvino().PartialShape([TILES_AT_ONCE, 1, -1])
    one_token = [
        layer.friendly_name
        for layer in model.get_ops()
        if layer.get_type_name() == "MatMul" and layer.output(0).partial_shape.compatible(token)
    ]
    # NNCF's default smoothing (0.95) fits each channel to the simulated tiles, and clips real ones.
    tuning = nncf.AdvancedQuantizationParameters(
        smooth_quant_alphas=nncf.AdvancedSmoothQuantParameters(matmul=0.3), disable_bias_correction=True
    )
    nncf.set_log_level(logging.ERROR)
    logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)  # It warns of a missing GPU.
    with redirect_stdout(io.StringIO()):
        model = nncf.quantize(
            model,
            nncf.Dataset(batches),
            model_type=nncf.ModelType.TRANSFORMER,
            subset_size=len(batches),
            ignored_scope=nncf.Scope(names=one_token),
            advanced_parameters=tuning,
        )
    return model, np.load(source / EXPECTED)


def _save(model: Any, expected: np.ndarray, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    try:
        np.save(folder / EXPECTED, expected)
        import_openvino().save_model(model, folder / MODEL, compress_to_fp16=False)
    except RuntimeError as error:
        shutil.rmtree(folder)
        raise OSError("the write failed") from error
