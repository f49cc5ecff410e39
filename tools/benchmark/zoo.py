"""The benchmark models, and their export to ONNX at float32. Needs torch and transformers.

Models with no published weights here get seeded random ones.
"""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers as hf
from huggingface_hub import hf_hub_download

Inputs = dict[str, torch.Tensor]


@dataclass(frozen=True)
class Entry:
    network: torch.nn.Module  # takes the inputs by position, returns one tensor
    inputs: Inputs
    published: tuple[str, str] | None = None  # a repository and file to use instead of an export


class Forward(torch.nn.Module):
    """A function of tensors as a module, holding the modules that it uses."""

    def __init__(self, function: Callable[..., torch.Tensor], *parts: torch.nn.Module) -> None:
        super().__init__()
        self.function, self.parts = function, torch.nn.ModuleList(parts)

    def forward(self, *tensors: torch.Tensor) -> torch.Tensor:
        return self.function(*tensors)


def first_output(model: torch.nn.Module, inputs: Inputs, **options: Any) -> Entry:
    def run(*tensors: torch.Tensor) -> torch.Tensor:
        return model(**dict(zip(inputs, tensors, strict=True)), **options)[0]

    return Entry(Forward(run, model), inputs)


def vision(model: torch.nn.Module, batch: int = 1, height: int = 224, width: int = 224) -> Entry:
    return first_output(model, {"pixel_values": torch.randn(batch, 3, height, width)})


def settled(model: torch.nn.Module) -> torch.nn.Module:
    """Make an untrained model like a trained one: activations near 1, and no zero biases."""
    for part in model.modules():
        if isinstance(part, torch.nn.BatchNorm2d):
            part.momentum = 1.0
    with torch.no_grad():
        for vector in (p for p in model.parameters() if p.ndim == 1):
            vector.add_(0.05 * torch.randn_like(vector))
        model.train()(torch.randn(4, 3, 224, 224))
    return model


def token_ids(batch: int, length: int) -> torch.Tensor:
    return torch.randint(1000, 20000, (batch, length))


def resnet18() -> Entry:
    widths = [64, 128, 256, 512]
    config = hf.ResNetConfig(
        layer_type="basic", depths=[2] * 4, hidden_sizes=widths, num_labels=1000
    )
    return vision(settled(hf.ResNetForImageClassification(config)))


def resnet50() -> Entry:
    return vision(hf.ResNetForImageClassification.from_pretrained("microsoft/resnet-50"))


def mobilenet_v2() -> Entry:
    config = hf.MobileNetV2Config(num_labels=1000, tf_padding=False)
    return vision(settled(hf.MobileNetV2ForImageClassification(config)))


def convnext_tiny() -> Entry:
    config = hf.ConvNextConfig(num_labels=1000, layer_scale_init_value=0.5)
    return vision(settled(hf.ConvNextForImageClassification(config)))


def minilm() -> Entry:
    ids = token_ids(1, 128)
    mask = (torch.arange(128) < 120).long()[None]
    inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": torch.zeros_like(ids)}
    return first_output(
        hf.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2"), inputs
    )


def minilm_xenova() -> Entry:
    """The same network as its publisher exports it, with dynamic shapes."""
    entry = minilm()
    return Entry(entry.network, entry.inputs, ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))


def distilgpt2() -> Entry:
    model = hf.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    return first_output(model, {"input_ids": token_ids(1, 64)}, use_cache=False)


def distilgpt2_decode() -> Entry:
    """One token after 64, with the keys and values of those as inputs."""
    model = hf.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")

    def step(ids: torch.Tensor, *past: torch.Tensor) -> torch.Tensor:
        cache = hf.DynamicCache()
        for layer, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(keys, values, layer)
        return model(input_ids=ids, past_key_values=cache, use_cache=True).logits

    past = {f"past_{i}": torch.randn(1, 12, 64, 64) / 2 for i in range(2 * model.config.n_layer)}
    return Entry(Forward(step, model), {"input_ids": token_ids(1, 1), **past})


def dinov2_small() -> Entry:
    return vision(hf.AutoModel.from_pretrained("facebook/dinov2-small"))


def whisper_tiny_encoder() -> Entry:
    encoder = hf.WhisperModel.from_pretrained("openai/whisper-tiny").encoder
    return first_output(encoder, {"input_features": torch.randn(1, 80, 3000) / 2})


def efficientnet_b0() -> Entry:
    config = hf.EfficientNetConfig(
        width_coefficient=1.0,
        depth_coefficient=1.0,
        hidden_dim=1280,
        image_size=240,
        num_labels=1000,
    )
    model = hf.EfficientNetForImageClassification(config)
    model.efficientnet.pooler = torch.nn.AdaptiveAvgPool2d(
        1
    )  # OpenVINO rejects the original's size
    return vision(settled(model), height=240, width=240)


def regnet_y() -> Entry:
    config = hf.RegNetConfig(hidden_sizes=[48, 120, 336, 888], depths=[2, 3, 5, 2], groups_width=24)
    return vision(settled(hf.RegNetForImageClassification(config)), batch=2, height=200, width=168)


def vit_small() -> Entry:
    sizes = {"hidden_size": 320, "num_attention_heads": 5, "intermediate_size": 1280}
    config = hf.ViTConfig(num_hidden_layers=6, image_size=176, **sizes)
    return vision(hf.ViTForImageClassification(config), batch=3, height=176, width=176)


def wav2vec2() -> Entry:
    model = hf.Wav2Vec2ForCTC(hf.Wav2Vec2Config(num_hidden_layers=3))
    return first_output(model, {"input_values": torch.randn(1, 37_000)})


def llama() -> Entry:
    """A prompt of 45 tokens through a decoder with rotary positions and grouped heads."""
    sizes = {"hidden_size": 576, "intermediate_size": 1536, "vocab_size": 20_000}
    config = hf.LlamaConfig(
        num_hidden_layers=6, num_attention_heads=9, num_key_value_heads=3, **sizes
    )
    return first_output(
        hf.LlamaForCausalLM(config), {"input_ids": token_ids(1, 45)}, use_cache=False
    )


def unet() -> Entry:
    """Two levels, with skip connections and transposed convolutions."""
    nn = torch.nn

    def block(inputs: int, outputs: int) -> nn.Module:
        first, second = (nn.Conv2d(n, outputs, 3, padding=1) for n in (inputs, outputs))
        return nn.Sequential(first, nn.ReLU(), second, nn.ReLU())

    downs, middle = [block(3, 32), block(32, 64)], block(64, 128)
    widens = [nn.ConvTranspose2d(n, n // 2, 2, stride=2) for n in (128, 64)]
    ups, head = [block(128, 64), block(64, 32)], nn.Conv2d(32, 5, 1)

    def segment(x: torch.Tensor) -> torch.Tensor:
        skips = []
        for down in downs:
            skips.append(down(x))
            x = nn.functional.max_pool2d(skips[-1], 2)
        x = middle(x)
        for widen, up in zip(widens, ups, strict=True):
            x = up(torch.cat([skips.pop(), widen(x)], 1))
        return head(x)

    return Entry(
        Forward(segment, *downs, middle, *widens, *ups, head), {"x": torch.randn(1, 3, 132, 180)}
    )


def mobilenet_v1() -> Entry:
    config = hf.MobileNetV1Config(num_labels=1000, depth_multiplier=0.75)
    return vision(
        settled(hf.MobileNetV1ForImageClassification(config)), batch=4, height=190, width=150
    )


def poolformer() -> Entry:
    return vision(hf.PoolFormerForImageClassification(hf.PoolFormerConfig(num_labels=1000)))


def segformer_b0() -> Entry:
    model = hf.SegformerForSemanticSegmentation(hf.SegformerConfig(num_labels=19))
    return vision(settled(model), height=192, width=288)


def swin_tiny() -> Entry:
    return vision(hf.SwinForImageClassification(hf.SwinConfig(depths=[2, 2, 2, 2])))


def distilbert() -> Entry:
    ids = token_ids(4, 53)
    mask = (torch.arange(53) < torch.tensor([[53], [40], [17], [51]])).long()
    model = hf.DistilBertModel(hf.DistilBertConfig(n_layers=3))
    return first_output(model, {"input_ids": ids, "attention_mask": mask})


def speech2text_encoder() -> Entry:
    encoder = hf.Speech2TextModel(hf.Speech2TextConfig(encoder_layers=6, decoder_layers=1)).encoder
    return first_output(encoder, {"input_features": torch.randn(2, 611, 80)})


def qwen2() -> Entry:
    """Two prompts of 83 tokens through a Llama-style decoder."""
    sizes = {"hidden_size": 896, "intermediate_size": 2432, "vocab_size": 20_000}
    config = hf.Qwen2Config(
        num_hidden_layers=3, num_attention_heads=14, num_key_value_heads=2, **sizes
    )
    return first_output(
        hf.Qwen2ForCausalLM(config), {"input_ids": token_ids(2, 83)}, use_cache=False
    )


def mlp() -> Entry:
    linear, relu = torch.nn.Linear, torch.nn.ReLU
    layers = torch.nn.Sequential(
        linear(128, 256), relu(), linear(256, 128), relu(), linear(128, 10)
    )
    return Entry(layers, {"x": torch.randn(1, 128)})


def elementwise_chain() -> Entry:
    def chain(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        gate = torch.sigmoid(1.5 * x + y)
        return gate * torch.tanh(x - y) + (1 - gate) * x.abs()

    return Entry(Forward(chain), {name: torch.randn(512, 1024) for name in "xy"})


def reduction_chain() -> Entry:
    def chain(x: torch.Tensor) -> torch.Tensor:
        shifted = x - x.amax(-1, keepdim=True)
        return (shifted.exp().sum(-1).log() + (x * x).mean(-1)).sqrt()

    return Entry(Forward(chain), {"x": torch.randn(512, 1024)})


def export(name: str, folder: Path) -> None:
    """Write NAME.onnx, and its inputs as NAME.npz."""
    torch.manual_seed(0)
    entry: Entry = globals()[name]()
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{name}.onnx"
    if entry.published:
        shutil.copyfile(hf_hub_download(*entry.published), path)
    else:
        with torch.no_grad():
            tensors, names = tuple(entry.inputs.values()), list(entry.inputs)
            network = entry.network.eval()
            torch.onnx.export(
                network, tensors, path, input_names=names, external_data=False, verbose=False
            )
    np.savez(path.with_suffix(".npz"), **{key: x.numpy() for key, x in entry.inputs.items()})
