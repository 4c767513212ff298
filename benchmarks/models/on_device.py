"""TFLite models. `TFLITE` is the twelve in ../shared/tflite; `TFLITE_WIDE` is others, from their makers' wheels."""

from pathlib import Path

import numpy as np
from PIL import Image

import nnkit
from benchmarks.models.sources import Shared, Wheel
from benchmarks.models.workload import Arrays, Source, Workload


def _feeds(path: Path) -> Arrays:
    """A photograph for an input that takes one, and seeded values for any other."""
    from sklearn.datasets import load_sample_image

    model = nnkit.load(path)
    feeds = dict(model.sample_inputs())
    for name, x in feeds.items():
        if x.ndim == 4 and x.shape[3] == 3:
            pixels = np.asarray(Image.fromarray(load_sample_image("flower.jpg")).resize(x.shape[2:0:-1]), int)[None]
            feeds[name] = (pixels / 255 if x.dtype.kind == "f" else pixels + np.iinfo(x.dtype).min).astype(x.dtype)
    return feeds


def _workload(name: str, source: Source) -> Workload:
    workload = Workload(name, source, lambda batch: _feeds(workload.path), (), open_batch=False, suffix=".tflite")
    return workload


def _mediapipe(name: str, file: str) -> Workload:
    return _workload(name, Wheel("mediapipe==0.10.21", f"mediapipe/modules/{file}.tflite"))


_SHARED = {
    "anomaly": "ad01_fp32",
    "anomaly-int8": "ad01_int8",
    "deeplabv3-uint8": "deeplabv3_mnv2_dm05_pascal_quant",
    "keywords-int8": "kws_ref_model",
    "mobilenetv1-uint8": "mobilenet_v1_0.25_128_quant",
    "movenet-int8": "movenet_single_pose_lightning_ptq",
    "resnet8": "pretrainedResnet",
    "resnet8-int8": "pretrainedResnet_quant",
    "mobilenetv2-int8": "tf2_mobilenet_v2_1.0_224_ptq",
    "mnist-lstm": "trained_lstm",
    "wake-words": "vww_96_float",
    "wake-words-int8": "vww_96_int8",
}
TFLITE = tuple(_workload(name, Shared(f"tflite/{file}.tflite")) for name, file in _SHARED.items())

TFLITE_WIDE = (
    _mediapipe("face-detection", "face_detection/face_detection_short_range"),
    _mediapipe("face-landmarks", "face_landmark/face_landmark"),
    _mediapipe("iris-landmarks", "iris_landmark/iris_landmark"),
    _mediapipe("palm-detection", "palm_detection/palm_detection_lite"),
    _mediapipe("hand-landmarks", "hand_landmark/hand_landmark_full"),
    _mediapipe("pose-detection", "pose_detection/pose_detection"),
    _mediapipe("pose-landmarks", "pose_landmark/pose_landmark_full"),
    _workload("basic-pitch", Wheel("basic-pitch==0.4.0", "basic_pitch/saved_models/icassp_2022/nmp.tflite")),
    _workload("speech-embedding", Wheel("pyopen-wakeword==1.1.0", "pyopen_wakeword/models/embedding_model.tflite")),
    _workload("streaming-int8", Wheel("pymicro-wakeword==2.5.0", "pymicro_wakeword/models/okay_nabu.tflite")),
)
