"""The exceptions that nnkit raises, and help with wording them."""

import difflib
from collections.abc import Iterable


class Error(Exception):
    """Base of all that nnkit raises."""


class ConfigError(Error):
    """An option has an unknown name or an impossible value."""


class ModelError(Error):
    """A model cannot be read, or contradicts itself."""


class UnsupportedError(ModelError):
    """A model is valid, but needs something that nnkit or the listed backends lack."""


class LimitError(Error):
    """A model or a run is too large for this machine, or for the limits that nnkit states."""


class InputError(Error):
    """The values given to a run do not fit the model."""


class BackendUnavailableError(Error):
    """A backend cannot start on this machine. The message gives the cause, and the cure if there is one."""

    def __init__(self, cause: str = "", cure: str = "") -> None:
        super().__init__(f"{cause.rstrip('.')}. {cure}" if cure else cause)
        self.cause, self.cure = cause, cure


class BackendWarning(RuntimeWarning):
    """A listed backend is left out, or cannot do all that was asked of it."""


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the known name nearest to `word`, or else lists the first few."""
    names = list(known)
    folded = {name.casefold(): name for name in names}
    if nearest := difflib.get_close_matches(word.casefold(), folded, n=1):
        return f'Did you mean "{folded[nearest[0]]}"?'
    if not names:
        return "There are none to choose from."
    return f"Choose from: {', '.join(names[:20])}{', ...' if len(names) > 20 else ''}."
