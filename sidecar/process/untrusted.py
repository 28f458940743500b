"""Bounds on the streamlet's own text, which ends up in logs and on the status page."""

MESSAGE_MAX_CHARACTERS = 2000
TRACE_MAX_CHARACTERS = 16_000
NAME_MAX_CHARACTERS = 80


def clipped(text: str, limit: int = MESSAGE_MAX_CHARACTERS) -> str:
    """Keep both ends: some languages put the cause of an error first, and others last."""
    if len(text) <= limit:
        return text
    half = limit // 2
    return f"{text[:half]} [{len(text) - 2 * half} characters left out] {text[-half:]}"
