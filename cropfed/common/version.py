"""This cropfed's version, and which others it can federate with."""

from importlib.metadata import version

VERSION = version("cropfed")


def works_with(other: str) -> bool:
    return other.split(".")[:2] == VERSION.split(".")[:2]
