"""How long jobs tell their caller where they are."""

import logging


class Progress:
    """Shows no bars, and sends notes to the `cropfed` logger. The command line overrides both."""

    def update(self, task: str, done: int, total: int | None) -> None:
        """`done` of `total` steps of `task` are finished; the total is None while unknown."""

    def note(self, text: str) -> None:
        logging.getLogger("cropfed").warning(text)


SILENT = Progress()
