"""Files join and lay out weights in several ways. Here they become those that the families ask for."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from clinfer.errors import ModelError
from clinfer.frontends.checkpoints.checkpoint import Name
from clinfer.frontends.checkpoints.formats import as_f32
from clinfer.frontends.checkpoints.tensors import Tensor, part, reshaped, transposed
from clinfer.models.settings import Attention, LayerSettings, Recurrence, Settings


class _Cut(NamedTuple):
    """An axis holds so many groups, and each of those a piece of every part in turn."""

    sizes: tuple[tuple[str, int], ...]  # within a group; pieces of the same name are joined
    groups: int = 1
    axis: int = 0


def _cuts(own: LayerSettings) -> dict[str, _Cut]:
    mixer, cuts = own.mixer, {"gate_up": _Cut((("gate", own.hidden), ("up", own.hidden)))}
    if experts := own.experts:
        cuts["shared_gate_up"] = _Cut((("shared_gate", experts.shared_hidden), ("shared_up", experts.shared_hidden)))
        cuts["expert_gate_up"] = _Cut((("expert_gate", experts.hidden), ("expert_up", experts.hidden)), axis=1)
        cuts["expert_gate_up_pairs"] = _Cut((("expert_gate", 1), ("expert_up", 1)), experts.hidden, axis=1)
    if isinstance(mixer, Attention):
        size, keys = mixer.head_size, mixer.kv_heads * mixer.head_size
        cuts["qkv"] = _Cut((("query", mixer.heads * size), ("key", keys), ("value", keys)))
        cuts["gated_query"] = _Cut((("query", size), ("attention_gate", size)), mixer.heads)
        if index := mixer.indexer:
            cuts["index_qk"] = _Cut((("index_query", index.heads * index.head_size), ("index_key", index.head_size)))
        if mixer.latent and mixer.rope:
            sizes = ("key_down", size - mixer.rope.head_size), ("value_up", mixer.latent.value_size)
            cuts["latent_up"] = _Cut(sizes, mixer.heads)
    if isinstance(mixer, Recurrence):
        groups, heads = mixer.key_heads, mixer.heads // mixer.key_heads
        keys, values = mixer.key_size, heads * mixer.value_size
        inputs = ("mixer_input", groups * (2 * keys + values))
        cuts["qkv"], cuts["qkvz"] = _Cut((inputs,)), _Cut((inputs, ("mixer_gate", groups * values)))
        pieces = ("mixer_input", keys), ("mixer_input", keys), ("mixer_input", values), ("mixer_gate", values)
        cuts["grouped_qkvz"] = _Cut(pieces, groups)
        cuts["rates_steps"] = _Cut((("rates", mixer.heads), ("steps", mixer.heads)))
        cuts["grouped_rates_steps"] = _Cut((("rates", heads), ("steps", heads)), groups)
    return cuts


def arranged(
    model: str, tensors: Mapping[Name, Tensor], settings: Settings, spell: Callable[[Name], str]
) -> dict[Name, Tensor]:
    found, cuts = dict(tensors), list(map(_cuts, settings.layers))

    def require(name: Name, axis: int, size: int) -> None:
        if (shape := tensors[name].shape)[axis : axis + 1] != (size,):
            raise ModelError(f"'{model}' has {spell(name)!r} of shape {list(shape)}, but its settings call for {size}")

    for (layer, name), whole in tensors.items():
        module, dot, bias = name.partition(".")
        if layer is not None and (cut := cuts[layer].get(module)):
            require((layer, name), cut.axis, cut.groups * sum(size for _, size in cut.sizes))
            del found[layer, name]
            for piece, tensor in _pieces(whole, cut).items():
                if found.setdefault((layer, piece + dot + bias), tensor) is not tensor:
                    raise ModelError(f"'{model}' has {spell((layer, piece))!r} both alone and joined to another")
    if width := settings.layer_embedding_width:  # one for all layers, side by side
        for name, axis in ("own_embeddings", 1), ("own_projection", 0), ("own_norm", None):
            if (joined := found.pop((None, name), None)) is None:
                continue
            if name == "own_embeddings":  # a converter may drop the other table's padding, but not this one's
                joined = part(joined, 0, slice(settings.vocabulary))
            if axis is not None:
                require((None, name), axis, width * len(settings.layers))
            for layer in range(len(settings.layers)):
                own = slice(layer * width, (layer + 1) * width)
                found[layer, name] = joined if axis is None else part(joined, axis, own)
    for layer, own_settings in enumerate(settings.layers):
        _adjust(found, layer, own_settings)
    if types := found.get((None, "token_type")):  # a single text is of the first type
        found[None, "token_type"] = as_f32(types.decoded().reshape(-1, types.shape[-1])[0])
    return found


def _pieces(whole: Tensor, cut: _Cut) -> dict[str, Tensor]:
    names, sizes = zip(*cut.sizes, strict=True)
    ends = np.cumsum(sizes).tolist()
    spans = [slice(end - size, end) for size, end in zip(sizes, ends, strict=True)]
    if cut.groups == 1 and len(set(names)) == len(names):
        return {name: part(whole, cut.axis, span) for name, span in zip(names, spans, strict=True)}
    places = np.arange(cut.groups * ends[-1]).reshape(cut.groups, -1)
    joined = {
        name: np.concatenate([places[:, span].ravel() for each, span in zip(names, spans, strict=True) if each == name])
        for name in names
    }
    return {name: part(whole, cut.axis, index) for name, index in joined.items()}


def _adjust(found: dict[Name, Tensor], layer: int, own: LayerSettings) -> None:
    if conv := found.get((layer, "conv")):
        found[layer, "conv"] = as_f32(conv.decoded().reshape(conv.shape[0], -1).T)
    if (gains := found.get((layer, "mixer_norm"))) and len(gains.shape) > 1:  # GGUF has a row for each group
        found[layer, "mixer_norm"] = as_f32(gains.decoded().ravel())
    if not isinstance(own.mixer, Attention):
        return
    if keys := found.pop((layer, "key_down"), None):  # it is to take queries to the latent space instead
        heads, values = own.mixer.heads, found[layer, "value_up"]
        found[layer, "key_up"] = transposed(reshaped(keys, heads, keys.shape[0] // heads))
        found[layer, "value_up"] = reshaped(values, heads, values.shape[0] // heads)
    if own.mixer.kv_layer is not None:  # files still hold what these layers would use if they shared nothing
        for name in "key", "value", "key_norm":
            found.pop((layer, name), None)
