"""From a traced graph to a plan, and keeping plans."""

from clinfer.compiler import trials
from clinfer.compiler.cache import Plans, executable
from clinfer.compiler.pipeline import STAGES, Observer, draft, lower
from clinfer.compiler.planning import Draft

__all__ = ["STAGES", "Draft", "Observer", "Plans", "draft", "executable", "lower", "trials"]
