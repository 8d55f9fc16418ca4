"""Failures that litecl foresees. The shim hands their text to the host as it is."""


class LiteclError(RuntimeError):
    """Says what went wrong and, where it can, what to do."""


class OptionError(LiteclError, ValueError):
    """An unknown option, or a value that it cannot take."""


class Declined(LiteclError):
    """litecl cannot compute this node exactly as TFLite does; the text is the reason."""


def require(condition: object, reason: str) -> None:
    """Decline the node being imported unless `condition` holds."""
    if not condition:
        raise Declined(reason)
