"""What settings must have in common, whichever reader found them."""

from collections.abc import Callable
from dataclasses import replace

from clinfer.errors import ModelError
from clinfer.models.settings import LARGEST_HEAD, Attention, LayerSettings, Recurrence, Settings


def with_shared_kv(layers: tuple[LayerSettings, ...], count: int) -> tuple[LayerSettings, ...]:
    """The last so many read the keys and values of the last layer before them that has the same window."""
    first = max(len(layers) - count, 0)
    sources = {each.window: number for number, each in enumerate(layers[:first])}
    return layers[:first] + tuple(
        replace(each, mixer=replace(each.mixer, kv_layer=sources.get(each.window, -1)))
        for each in layers[first:]
        if isinstance(each.mixer, Attention)
    )


def check(settings: Settings, error: Callable[[str], ModelError]) -> Settings:
    for layer in dict.fromkeys(settings.layers):
        if problem := _problem(layer, settings):
            raise error(problem)
    return settings


def _problem(layer: LayerSettings, settings: Settings) -> str | None:
    mixer, experts = layer.mixer, layer.experts
    if isinstance(mixer, Attention):
        if mixer.heads % mixer.kv_heads or mixer.head_size > LARGEST_HEAD:
            return f"has {mixer.heads} heads of size {mixer.head_size} that share {mixer.kv_heads} keys"
        if mixer.kv_layer is not None:
            source = settings.layers[mixer.kv_layer].mixer
            if mixer.kv_layer < 0 or source != replace(mixer, kv_layer=None):
                return "has a layer that shares keys and values with no layer like it"
        if mixer.latent and not (mixer.rope and mixer.rope.head_size < mixer.head_size):
            return "has latent attention whose heads must rotate in part"
        if (index := mixer.indexer) and (16 % index.run or index.budget % index.run):
            return f"has an indexer with runs of {index.run} and a budget of {index.budget}, which is not supported"
    if isinstance(mixer, Recurrence) and (mixer.heads % mixer.key_heads or not 0 < mixer.value_size <= LARGEST_HEAD):
        return f"has {mixer.heads} recurrent heads of size {mixer.value_size} that share {mixer.key_heads} keys"
    if not experts:
        return None if layer.hidden else "gives no size for its feed-forward blocks"
    size, rest = divmod(experts.count, experts.groups)
    if rest or not 0 < experts.used <= size * experts.used_groups <= experts.count:
        return f"uses {experts.used} of {experts.count} experts, in {experts.used_groups} of {experts.groups} groups"
    if experts.used_groups < experts.groups and (experts.scoring == "softmax" or size < 2):
        return "chooses among groups of experts in a way that is not supported"
    return None
