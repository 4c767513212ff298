"""The torch networks to export. A function that takes a hub repository loads trained weights from it."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import timm
import torch
import transformers
from torch import Tensor, nn
from torchvision import models


class Adapter(nn.Module):
    """Calls a library's model with tensors alone, and keeps only tensors of its result."""

    def __init__(self, model: nn.Module, call: Callable[..., Any]) -> None:
        super().__init__()
        self.model = model
        self.call = call

    def forward(self, *inputs: Tensor) -> Any:
        return self.call(self.model, *inputs)


def mlp() -> nn.Module:
    return nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))


def feed_forward() -> nn.Module:
    """The bulk of a small language model's weights."""
    layers = [(nn.Linear(1024, 4096, bias=False), nn.SiLU(), nn.Linear(4096, 1024, bias=False)) for _ in range(6)]
    return nn.Sequential(*(module for layer in layers for module in (*layer, nn.LayerNorm(1024))))


def timm_classifier(repo: str) -> nn.Module:
    return timm.create_model(f"hf-hub:{repo}", pretrained=True)


def untrained_classifier(architecture: str) -> nn.Module:
    return timm.create_model(architecture)


def untrained_minilm() -> nn.Module:
    sizes = {"hidden_size": 384, "num_hidden_layers": 6, "num_attention_heads": 12, "intermediate_size": 1536}
    model = transformers.BertModel(transformers.BertConfig(**sizes), add_pooling_layer=False)
    return Adapter(model, lambda model, *inputs: model(*inputs).last_hidden_state)


def shufflenet() -> nn.Module:
    return models.shufflenet_v2_x1_0()


def regnet() -> nn.Module:
    return models.regnet_y_800mf()


def resnext() -> nn.Module:
    return models.resnext50_32x4d()


def squeezenet() -> nn.Module:
    return models.squeezenet1_1()


def inception() -> nn.Module:
    return models.inception_v3(aux_logits=False, init_weights=False)


def video_resnet() -> nn.Module:
    return models.video.r3d_18()


def deeplab() -> nn.Module:
    model = models.segmentation.deeplabv3_mobilenet_v3_large(weights_backbone=None)
    return Adapter(model, lambda model, image: model(image)["out"])


def ssdlite() -> nn.Module:
    """A detector with its non-maximum suppression, so that shapes depend on the data."""

    def detect(model: nn.Module, image: Tensor) -> tuple[Tensor, ...]:
        found = model(image)[0]
        return found["boxes"], found["scores"], found["labels"]

    model = models.detection.ssdlite320_mobilenet_v3_large(weights_backbone=None, num_classes=5, detections_per_img=20)
    return Adapter(model, detect)


def detr(repo: str) -> nn.Module:
    def detect(model: nn.Module, image: Tensor) -> tuple[Tensor, Tensor]:
        found = model(image)
        return found.logits, found.pred_boxes

    return Adapter(transformers.DetrForObjectDetection.from_pretrained(repo), detect)


def vision_transformer(repo: str) -> nn.Module:
    return Adapter(transformers.AutoModel.from_pretrained(repo), lambda model, image: model(image).last_hidden_state)


def text_classifier(repo: str) -> nn.Module:
    model = transformers.AutoModelForSequenceClassification.from_pretrained(repo)
    return Adapter(model, lambda model, ids, mask: model(input_ids=ids, attention_mask=mask).logits)


def wav2vec2(repo: str) -> nn.Module:
    return Adapter(transformers.AutoModelForCTC.from_pretrained(repo), lambda model, audio: model(audio).logits)


def whisper(repo: str) -> nn.Module:
    """The encoder, and the decoder's first step."""
    model = transformers.WhisperForConditionalGeneration.from_pretrained(repo)
    return Adapter(model, lambda model, mel, ids: model(mel, decoder_input_ids=ids, use_cache=False).logits)


def cached_decoder(repo: str) -> nn.Module:
    """One step of a language model: takes each layer's past keys and values, and returns them extended."""

    def step(model: nn.Module, ids: Tensor, mask: Tensor, positions: Tensor, *past: Tensor) -> tuple[Tensor, ...]:
        cache = transformers.DynamicCache(zip(past[::2], past[1::2]))
        result = model(input_ids=ids, attention_mask=mask, position_ids=positions, past_key_values=cache)
        return result.logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))

    return Adapter(transformers.AutoModelForCausalLM.from_pretrained(repo), step)


class UNet(nn.Module):
    """Segmentation with skip connections and transposed convolutions."""

    def __init__(self, widths: tuple[int, ...] = (24, 48, 96, 192), classes: int = 3) -> None:
        super().__init__()
        rising = list(pairwise(reversed(widths)))
        self.down = nn.ModuleList(self.block(a, b) for a, b in pairwise((3, *widths)))
        self.grow = nn.ModuleList(nn.ConvTranspose2d(a, b, 2, stride=2) for a, b in rising)
        self.up = nn.ModuleList(self.block(2 * b, b) for _, b in rising)
        self.head = nn.Conv2d(widths[0], classes, 1)

    @staticmethod
    def block(inputs: int, outputs: int) -> nn.Module:
        return nn.Sequential(
            *(
                nn.Sequential(nn.Conv2d(width, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU())
                for width in (inputs, outputs)
            )
        )

    def forward(self, image: Tensor) -> Tensor:
        x = self.down[0](image)
        skips = []
        for block in self.down[1:]:
            skips.append(x)
            x = block(nn.functional.max_pool2d(x, 2))
        for grow, block in zip(self.grow, self.up):
            x = block(torch.cat([skips.pop(), grow(x)], dim=1))
        return self.head(x)


class Tagger(nn.Module):
    """Labels each token with a recurrent net."""

    def __init__(self, recurrent: nn.RNNBase, vocabulary: int = 30522, tags: int = 17) -> None:
        super().__init__()
        self.embed = nn.Embedding(vocabulary, recurrent.input_size)
        self.recurrent = recurrent
        self.head = nn.Linear(recurrent.hidden_size * (1 + recurrent.bidirectional), tags)

    def forward(self, ids: Tensor) -> Tensor:
        return self.head(self.recurrent(self.embed(ids))[0])


def lstm_tagger() -> nn.Module:
    return Tagger(nn.LSTM(128, 256, num_layers=2, bidirectional=True, batch_first=True))


def gru_tagger() -> nn.Module:
    return Tagger(nn.GRU(100, 300, num_layers=2, batch_first=True))
