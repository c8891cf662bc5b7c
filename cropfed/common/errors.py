"""The one error type that users are meant to see."""


class CropfedError(Exception):
    """A failure whose message gives its cause and the fix, and which needs no traceback."""


class DeclinedError(CropfedError):
    """A farm's refusal. Its words go to the server, so they hold no path and nothing about the photos."""


def needs_full_install(purpose: str) -> CropfedError:
    """The error for a job that the light install cannot do."""
    return CropfedError(f'{purpose} needs the full install. In the checkout, run: pip install ".[full]"')
