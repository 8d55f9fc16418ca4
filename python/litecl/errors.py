"""Failures that litecl foresees. The shim hands their text to the host as it is."""


class LiteclError(RuntimeError):
    """Says what went wrong and, where it can, what to do."""


class OptionError(LiteclError, ValueError):
    """An unknown option, or a value that it cannot take."""


class Declined(LiteclError):
    """litecl cannot compute this node exactly as TFLite does; the text is the reason."""


class OutOfMemory(LiteclError):
    """The device could not allocate something."""


class GaveUp(LiteclError):
    """A launch of many layers reached the bound on one of its waits."""


class GroupTooLarge(LiteclError):
    """A kernel takes so many registers that the device runs it only in smaller groups."""

    def __init__(self, wanted: int, allowed: int) -> None:
        super().__init__(f"a kernel for groups of {wanted} can only run in groups of {allowed}")
        self.allowed = allowed


def require(condition: object, reason: str) -> None:
    """Decline the node being imported unless `condition` holds."""
    if not condition:
        raise Declined(reason)
