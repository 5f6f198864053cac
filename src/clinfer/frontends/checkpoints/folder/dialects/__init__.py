"""How transformers reads the config.json of each model type. One that has only a family is read the common way."""

from clinfer.frontends.checkpoints.folder.config import Config
from clinfer.frontends.checkpoints.folder.dialects import bert, deepseek, gemma, granite, llama, qwen
from clinfer.frontends.checkpoints.folder.dialects.common import DIALECTS, Dialect
from clinfer.frontends.checkpoints.folder.documents import interpreting
from clinfer.models.family import FAMILIES, is_builtin

__all__ = ["Dialect", "bert", "deepseek", "dialect_of", "gemma", "granite", "llama", "qwen"]


def dialect_of(config: Config) -> Dialect:
    with interpreting(config.path):
        kind = config["model_type"]
        if kind not in (known := sorted({*DIALECTS, *(each for each in FAMILIES if not is_builtin(each))})):
            raise config.error(f"has the architecture {kind!r:.40}; clinfer runs {', '.join(known)}")
        return DIALECTS.get(kind, Dialect)(config)
