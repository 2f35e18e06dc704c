"""`${eval:...}`: arithmetic in any value."""

import re

from omegaconf import OmegaConf

from optrun.schedules._expression import compute

EVAL = "${eval:"
_RESOLVER = "optrun_eval"  # a name of its own, since many programs register an `eval`
_PIECES = re.compile(r"(\\\$\{|\$\{eval:|\$\{|\})")  # an escaped opening, the two real ones, and a closing


def with_arithmetic(text: str) -> str:
    """Rewrite a value so that OmegaConf can resolve it, whatever brackets and commas the arithmetic has."""
    if EVAL not in text:
        return text
    if not OmegaConf.has_resolver(_RESOLVER):
        OmegaConf.register_new_resolver(_RESOLVER, compute)
    written: list[str] = []
    closings: list[str] = []
    for piece in _PIECES.split(text):
        is_in_arithmetic = bool(closings) and closings[-1].startswith("'")
        if piece in (EVAL, "${"):
            opening, closing = (f"${{{_RESOLVER}:'", "'}") if piece == EVAL else ("${", "}")
            # Brackets keep a negative value whole under a power.
            written.append(f"({opening}" if is_in_arithmetic else opening)
            closings.append(f"{closing})" if is_in_arithmetic else closing)
        elif piece == "}" and closings:
            written.append(closings.pop())
        else:
            written.append(piece.replace("'", "").replace('"', "") if is_in_arithmetic else piece)
    return "".join(written)


def quoting_hint(key: str, text: str) -> str:
    escaped = text.replace("$", "\\$")
    return f"Hydra needs it quoted, as {key}='{text}'. In a shell, type \"{key}='{escaped}'\"."
