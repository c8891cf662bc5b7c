"""The farms of a job: who they are, who is asked, and who answers well."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from flwr.serverapp import Grid

from cropfed.common.arrays import Arrays
from cropfed.common.errors import CropfedError
from cropfed.common.messages import HELLO, Instruction
from cropfed.common.probes import Usage
from cropfed.server.checks import count_problem
from cropfed.server.exchange import Answer, exchange, wait_for_nodes
from cropfed.server.job import Job

# The greeting also waits for workers to start and build their networks, which `round_timeout` need not cover.
START_SECONDS = 900.0


@dataclass(frozen=True)
class Farm:
    node: int
    count: int


@dataclass
class Attendance:
    """One round's record. A dropped farm sits out the rest of the round, and is asked again in the next."""

    round: int
    dropped: dict[str, str]
    usage: dict[str, list[Usage]] = field(default_factory=lambda: defaultdict(list))


class Roster:
    def __init__(self, grid: Grid, job: Job) -> None:
        """Greets the nodes, to learn which is which farm and how many photos it will train on."""
        self._grid, self._job = grid, job
        nodes = wait_for_nodes(grid, len(job.farms), START_SECONDS)
        answers = exchange(grid, nodes, self._instruction(HELLO, 0), {}, START_SECONDS)
        found, refused, failures = {}, {}, set()
        for node, answer in zip(nodes, answers, strict=True):
            if isinstance(answer, str):
                failures.add(answer)
            elif problem := count_problem(answer.reply.count, 1, job.most_photos):
                refused[answer.reply.farm] = problem
            else:
                found[answer.reply.farm] = Farm(node, answer.reply.count)
        self._farms = found
        unexplained = "; ".join(sorted(failures)) or "it did not connect"
        self._absent = {name: refused.get(name, unexplained) for name in job.farms if name not in found}
        self.require_quorum(job.farms, self.open_round(0))

    def open_round(self, number: int) -> Attendance:
        return Attendance(number, dict(self._absent))

    def sample(self, number: int) -> list[str]:
        """The farms that train in this round."""
        farms, rng = self._job.farms, np.random.default_rng([self._job.recipe.seed, 4, number])
        count = max(1, round(self._job.recipe.fraction * len(farms)))
        return [farms[place] for place in sorted(rng.choice(len(farms), count, replace=False))]

    def ask(
        self,
        names: Sequence[str],
        step: str,
        state: Arrays,
        attendance: Attendance,
        problem: Callable[[Farm, Answer], str | None],
    ) -> Iterator[Answer]:
        """The good answers. The rest go into `attendance` as dropped."""
        asked = {name: self._farms[name] for name in names if name not in attendance.dropped}
        instruction = self._instruction(step, attendance.round)
        nodes = [farm.node for farm in asked.values()]
        answers = exchange(self._grid, nodes, instruction, state, self._job.recipe.round_timeout)
        for (name, farm), answer in zip(asked.items(), answers, strict=True):
            if isinstance(answer, str):
                attendance.dropped[name] = answer
                continue
            traffic = {"bytes_up": answer.bytes_up, "bytes_down": answer.bytes_down}
            attendance.usage[name].append(answer.reply.usage.model_copy(update=traffic))
            if reason := problem(farm, answer):
                attendance.dropped[name] = reason
            else:
                yield answer

    def require_quorum(self, asked: Sequence[str], attendance: Attendance) -> None:
        dropped = {name: attendance.dropped[name] for name in asked if name in attendance.dropped}
        quorum = min(len(asked), self._job.recipe.quorum or len(asked) // 2 + 1)
        if len(asked) - len(dropped) < quorum:
            headline = f"Round {attendance.round} failed" if attendance.round else "The run cannot start"
            reasons = "".join(f"\n  {name}: {reason}" for name, reason in dropped.items())
            raise CropfedError(
                f"{headline}: {len(asked) - len(dropped)} of {len(asked)} farms gave a good reply, and the quorum is "
                f"{quorum}.{reasons}\nMend that, then add --resume to carry on from the last finished round."
            )

    def _instruction(self, step: str, number: int) -> Instruction:
        job = self._job
        return Instruction(step=step, round=number, recipe=job.recipe, classes=job.classes, job=job.name)
