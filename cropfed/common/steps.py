"""What the server can ask of a farm, besides the steps of a method."""

HELLO = "hello"
SCORE = "score"
OFFER = "offer"
"""Brings a real farm a trunk that it lacks, for its owner to approve."""
FINISH = "finish"
"""Brings a real farm the finished model."""


def weight_of(step: str, count: int) -> int:
    """Scores are sums already. All other arrays are means over `count` photos."""
    return 1 if step == SCORE else count
