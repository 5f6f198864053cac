"""Renders a chat template. Run as a program, it answers each line of JSON with one, within bounds of time and memory.

A template is a program from a download. Jinja's sandbox keeps it from files and from Python, but a single expression
such as 9 ** 9 ** 9 can still take for ever, and only the end of its process stops that.
"""

import faulthandler
import json
import re
import signal
import sys
from contextlib import suppress
from datetime import datetime
from functools import cache
from typing import Any, NoReturn

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment

MOST_SECONDS = 3
_MOST_BYTES = 2**30
_TRAINING_MARK = re.compile(r"({%[-+]?\s*(?:end)?)generation(\s*[-+]?%})")  # says which tokens count in the loss


class _RefusalError(Exception):
    pass


def answer(request: str) -> tuple[str, str]:
    """The outcome, which is "done", "refused", "damaged" or "failed", and the text or the reason."""
    try:
        source, variables = json.loads(request)
        text = _compiled(source).render(variables)
    except _RefusalError as refusal:
        return "refused", str(refusal)[:1000]
    except (jinja2.TemplateSyntaxError, SyntaxError) as failure:
        return "damaged", str(failure)[:1000]
    except MemoryError:
        return "failed", f"it needs more than {_MOST_BYTES >> 20} MiB"
    except Exception as failure:  # a template may fail in any way
        return "failed", str(failure)[:1000]
    return ("done", text) if len(text) <= 2**20 + 8 * len(request) else ("failed", f"it writes {len(text)} characters")


@cache
def _compiled(source: str) -> jinja2.Template:
    """With what transformers gives its templates."""
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = lambda value, **options: json.dumps(value, **{"ensure_ascii": False, **options})
    environment.globals.update(raise_exception=_refuse, strftime_now=lambda form: datetime.now().strftime(form))
    return environment.from_string(_TRAINING_MARK.sub(r"\1with\2", source))


def _refuse(reason: Any) -> NoReturn:
    raise _RefusalError(reason)


def _serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # a terminal's Ctrl-C is for the parent
    with suppress(ImportError, ValueError):  # where the system has no such limit, or a lower one
        import resource

        resource.setrlimit(resource.RLIMIT_AS, (_MOST_BYTES, _MOST_BYTES))
    for request in sys.stdin:
        faulthandler.dump_traceback_later(MOST_SECONDS, exit=True)  # its thread needs no turn in the interpreter
        reply = json.dumps(answer(request))
        faulthandler.cancel_dump_traceback_later()
        print(reply, flush=True)


if __name__ == "__main__":
    _serve()
