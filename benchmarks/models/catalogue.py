"""Every benchmark model, in groups.

`suite` holds the headline models at their usual sizes. `wide` checks that speed and accuracy carry over to other
kinds of model, other exporters, and odd sizes and batches. `quantised` holds 8-bit forms of two suite models,
and `float16` 16-bit ones. `tflite` and `tflite-wide` are to TFLite files what `suite` and `wide` are to ONNX files.
`loops` has control flow, and `four-bits` weights that alone are quantised.
`untrained` is the suite with random weights, for machines with no network.
"""

from collections.abc import Iterable
from dataclasses import replace

from benchmarks.models import decoding, feeds
from benchmarks.models.loops import LOOPS
from benchmarks.models.on_device import TFLITE, TFLITE_WIDE
from benchmarks.models.sources import Download, Export, FourBits, Halved, Packaged, StaticQuantisation
from benchmarks.models.workload import Workload

SUITE_TOLERANCE = 1e-4
ANY_LENGTH = {"input_ids": {1: "sequence"}, "attention_mask": {1: "sequence"}, "audio": {1: "samples"}}
ANY_SIZE = {"image": {2: "height", 3: "width"}}


def suite_classifier(name: str, weights: str) -> Workload:
    source = Export("timm_classifier", "dynamo", f"timm/{weights}")
    return Workload(name, source, feeds.images, (224, 224), tolerance=SUITE_TOLERANCE)


def untrained_classifier(name: str, architecture: str) -> Workload:
    source = Export("untrained_classifier", "TorchScript", arguments=(architecture,))
    return Workload(f"{name}-untrained", source, feeds.images, (224, 224), tolerance=SUITE_TOLERANCE)


RESNET50 = suite_classifier("resnet50", "resnet50.a1_in1k")
MINILM = Workload(
    "minilm", Download(feeds.MINILM, "onnx/model.onnx"), feeds.typed_text, (128,), tolerance=SUITE_TOLERANCE
)

SUITE = (
    Workload("mlp", Export("mlp", "dynamo"), feeds.features, (64,), tolerance=SUITE_TOLERANCE),
    suite_classifier("mobilenetv3-small", "mobilenetv3_small_100.lamb_in1k"),
    suite_classifier("mobilenetv2", "mobilenetv2_100.ra_in1k"),
    suite_classifier("efficientnet-b0", "efficientnet_b0.ra_in1k"),
    suite_classifier("resnet18", "resnet18.a1_in1k"),
    RESNET50,
    MINILM,
)

UNTRAINED = (
    SUITE[0],
    untrained_classifier("mobilenetv3-small", "mobilenetv3_small_100"),
    untrained_classifier("mobilenetv2", "mobilenetv2_100"),
    untrained_classifier("efficientnet-b0", "efficientnet_b0"),
    untrained_classifier("resnet18", "resnet18"),
    untrained_classifier("resnet50", "resnet50"),
    Workload(
        "minilm-untrained",
        Export("untrained_minilm", "TorchScript", outputs=("last_hidden_state",)),
        feeds.random_text,
        (128,),
        tolerance=SUITE_TOLERANCE,
    ),
)

WIDE = (
    # Classification
    Workload(
        "densenet121", Export("timm_classifier", "TorchScript", "timm/densenet121.ra_in1k"), feeds.images, (199, 231)
    ),
    Workload(
        "convnext-atto",
        Export("timm_classifier", "dynamo", "timm/convnext_atto.d2_in1k"),
        feeds.images,
        (224, 224),
        batch=3,
    ),
    Workload("shufflenetv2", Export("shufflenet", "TorchScript"), feeds.images, (224, 224), batch=5),
    Workload("regnet-y", Export("regnet", "dynamo"), feeds.images, (191, 257), batch=2),
    Workload("resnext50", Export("resnext", "TorchScript", open_axes=ANY_SIZE), feeds.images, (161, 161)),
    Workload("squeezenet", Export("squeezenet", "TorchScript", open_axes=ANY_SIZE), feeds.images, (227, 227), batch=7),
    Workload("inception-v3", Export("inception", "dynamo"), feeds.images, (299, 299)),
    Workload(
        "dinov2-small",
        Export("vision_transformer", "dynamo", "facebook/dinov2-small", ("features",)),
        feeds.images,
        (210, 266),
    ),
    Workload("video-resnet", Export("video_resnet", "dynamo"), feeds.clips, (7, 64, 80)),
    # Detection and segmentation
    Workload(
        "detr",
        Export("detr", "dynamo", "facebook/detr-resnet-50", ("logits", "boxes")),
        feeds.images,
        (321, 427),
        open_batch=False,
    ),
    Workload(
        "ssdlite",
        Export("ssdlite", "TorchScript", outputs=("boxes", "scores", "labels")),
        feeds.images,
        (300, 451),
        open_batch=False,
    ),
    Workload("deeplabv3", Export("deeplab", "dynamo"), feeds.images, (257, 353)),
    Workload("unet", Export("UNet", "TorchScript", open_axes=ANY_SIZE), feeds.images, (168, 232)),
    # Text
    Workload(
        "distilbert",
        Export(
            "text_classifier",
            "TorchScript",
            "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
            open_axes=ANY_LENGTH,
        ),
        feeds.padded_text,
        (77,),
        batch=3,
    ),
    Workload("lstm", Export("lstm_tagger", "TorchScript", open_axes=ANY_LENGTH), feeds.tokens, (93,), batch=3),
    Workload("gru", Export("gru_tagger", "TorchScript", open_axes=ANY_LENGTH), feeds.tokens, (151,)),
    Workload(
        "gpt2",
        Export(
            "cached_decoder", "TorchScript", decoding.GPT2, decoding.OUTPUTS, decoding.OPEN_AXES, example_size=(4, 3)
        ),
        decoding.prompt,
        (9,),
        loop=decoding.decode,
    ),
    Workload(
        "magika", Packaged("magika", "magika/models/standard_v3_3/model.onnx"), feeds.file_bytes, (2048,), batch=5
    ),
    # Speech
    Workload("whisper-tiny", Export("whisper", "dynamo", "openai/whisper-tiny"), feeds.spectrogram, (3000,)),
    Workload(
        "wav2vec2",
        Export("wav2vec2", "TorchScript", "facebook/wav2vec2-base-960h", open_axes=ANY_LENGTH),
        feeds.speech,
        (37_001,),
    ),
    Workload("piper", Download(*feeds.PIPER), feeds.phonemes, (41,), tolerance=2e-3),
)

QUANTISED = (
    Workload("resnet50-qdq", StaticQuantisation(), feeds.images, (224, 224), float_model=RESNET50),
    Workload(
        "minilm-int8", Download(feeds.MINILM, "onnx/model_quantized.onnx"), feeds.typed_text, (128,), float_model=MINILM
    ),
)

FOUR_BITS = tuple(
    Workload(
        f"feed-forward-level-{level}",
        FourBits(Export("feed_forward", "TorchScript"), level),
        feeds.features,
        (1024,),
        tolerance=tolerance,
    )
    for level, tolerance in ((0, SUITE_TOLERANCE), (4, 5e-2))
)

FLOAT16 = tuple(
    replace(model, name=f"{model.name}-float16", source=Halved(model), tolerance=5e-3) for model in (RESNET50, MINILM)
)

GROUPS = {
    "suite": SUITE,
    "untrained": UNTRAINED,
    "wide": WIDE,
    "loops": LOOPS,
    "quantised": QUANTISED,
    "four-bits": FOUR_BITS,
    "float16": FLOAT16,
    "tflite": TFLITE,
    "tflite-wide": TFLITE_WIDE,
}
WORKLOADS = {workload.name: workload for group in GROUPS.values() for workload in group}


def select(names: Iterable[str]) -> list[Workload]:
    """The workloads that a list of model and group names stands for, each once."""
    chosen = {workload.name: workload for name in names for workload in GROUPS.get(name) or [WORKLOADS[name]]}
    return list(chosen.values())
