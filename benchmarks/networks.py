"""Networks that are exported from PyTorch. All but one have seeded weights, so they need no download."""

import io
import warnings
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
import torch

from benchmarks.zoo import normal, sentences


def export(module: torch.nn.Module, inputs: Sequence[np.ndarray], free_axes: Sequence[str] = ()) -> bytes:
    file, names = io.BytesIO(), [f"input{place}" for place in range(len(inputs))]
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module.eval(), tuple(map(torch.from_numpy, inputs)), file, dynamo=False, opset_version=17,
            input_names=names, dynamic_axes={name: dict(enumerate(free_axes)) for name in names},
        )  # fmt: skip
    return file.getvalue()


@cache
def resnet50() -> tuple[torch.nn.Module, bytes]:
    import torchvision

    torch.manual_seed(0)
    module = torchvision.models.resnet50()
    return module, export(module, [normal(2, 3, 224, 224)], ["batch"])


def trained_resnet50() -> bytes:
    import transformers

    transformers.logging.disable_progress_bar()
    module = transformers.ResNetForImageClassification.from_pretrained("microsoft/resnet-50")
    return export(module, [normal(2, 3, 224, 224)], ["batch"])


def r3d_18() -> tuple[torch.nn.Module, bytes]:
    import torchvision

    torch.manual_seed(0)
    module = torchvision.models.video.r3d_18()
    return module, export(module, [normal(1, 3, 16, 112, 112)])


class Function(torch.nn.Module):
    """A function of tensors as a module, which can be exported."""

    def __init__(self, function: Callable[..., torch.Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.function(*inputs)


class Lstm(torch.nn.LSTM):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return super().forward(x)[0]


class _Bert(torch.nn.Module):
    def __init__(self) -> None:
        import transformers

        super().__init__()
        self.net = transformers.BertModel(transformers.BertConfig(), add_pooling_layer=False)

    def forward(self, tokens: torch.Tensor, mask: torch.Tensor, types: torch.Tensor) -> torch.Tensor:
        # Given a plain mask, transformers reads it on the host, which a CUDA graph cannot hold.
        bias = (1.0 - mask[:, None, None, :].to(self.net.dtype)) * torch.finfo(self.net.dtype).min
        return self.net(tokens, bias, types).last_hidden_state


@cache
def bert_base() -> tuple[torch.nn.Module, bytes]:
    torch.manual_seed(0)
    module = _Bert()
    return module, export(module, sentences(2, 16), ["batch", "length"])
