"""Networks of many kinds with seeded weights, beside torch.compile, in fp32 and in fp16."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import nn

from benchmarks import networks
from benchmarks.halves import race_in_halves
from benchmarks.harness import Row
from benchmarks.models import race_model
from benchmarks.zoo import normal
from clinfer.runtime.devices import Device

_IMAGES = 32, 3, 224, 224


class _UNetStage(nn.Module):
    """A diffusion model's first: four convolutions, and attention over all pixels in heads of 40."""

    def __init__(self, width: int = 320, heads: int = 8) -> None:
        super().__init__()
        blocks = ([nn.GroupNorm(32, width), nn.SiLU(), nn.Conv2d(width, width, 3, padding=1)] for _ in range(4))
        self.convolutions, self.heads = nn.Sequential(*(layer for block in blocks for layer in block)), heads
        self.norm, self.qkv, self.output = nn.LayerNorm(width), nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        x = (image + self.convolutions(image)).flatten(2).transpose(1, 2)
        batch, pixels, width = map(int, x.shape)
        q, k, v = self.qkv(self.norm(x)).reshape(batch, pixels, 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        found = nn.functional.scaled_dot_product_attention(q, k, v)
        return x + self.output(found.transpose(1, 2).reshape(batch, pixels, width))


class _WhisperSmall(nn.Module):
    def __init__(self) -> None:
        from transformers.models.whisper.modeling_whisper import WhisperConfig, WhisperEncoder

        super().__init__()
        sizes = {"d_model": 768, "encoder_layers": 12, "encoder_attention_heads": 12, "encoder_ffn_dim": 3072}
        self.encoder = WhisperEncoder(WhisperConfig(**sizes))

    def forward(self, spectrogram: torch.Tensor) -> torch.Tensor:
        return self.encoder(spectrogram).last_hidden_state


def _from_torchvision(name: str) -> nn.Module:
    """Its batch norms get one batch's statistics, or its activations would vanish or leave the range of halves."""
    import torchvision

    module = torchvision.models.get_model(name).train()
    for each in module.modules():
        if isinstance(each, nn.BatchNorm2d):
            each.momentum = 1
    module(torch.randn(4, *_IMAGES[1:]))
    return module


def _from_timm(name: str) -> nn.Module:
    import timm

    return timm.create_model(name)


NETWORKS: dict[str, tuple[str, Callable[[], nn.Module], tuple[int, ...]]] = {
    "resnet50_b1": ("ResNet-50, batch 1", lambda: networks.resnet50()[0], (1, *_IMAGES[1:])),
    "resnet50_b32": ("ResNet-50, batch 32", lambda: networks.resnet50()[0], _IMAGES),
    "mobilenet": ("MobileNetV3, batch 32", partial(_from_torchvision, "mobilenet_v3_large"), _IMAGES),
    "efficientnet": ("EfficientNet-B0, batch 32", partial(_from_torchvision, "efficientnet_b0"), _IMAGES),
    "convnext": ("ConvNeXt-T, batch 32", partial(_from_timm, "convnext_tiny"), _IMAGES),
    "swin": ("Swin-T, batch 32", partial(_from_timm, "swin_tiny_patch4_window7_224"), _IMAGES),
    "vit": ("ViT-B, batch 32", partial(_from_timm, "vit_base_patch16_224"), _IMAGES),
    "whisper": ("Whisper-small's encoder", _WhisperSmall, (1, 80, 3000)),
    "unet": ("U-Net stage, 4,096 tokens", _UNetStage, (2, 320, 64, 64)),
}


def race_network(name: str, device: Device) -> Iterator[Row]:
    torch.manual_seed(0)
    job, make, shape = NETWORKS[name]
    module, inputs = make().eval(), [normal(*shape)]
    model = networks.export(module, inputs)
    yield from race_model(job, module, model, inputs, device)
    yield from race_in_halves(job, module, model, inputs, device)
