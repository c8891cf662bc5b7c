"""Runs a job's rounds: greet the farms, then train, score and checkpoint."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from flwr.serverapp import Grid

from cropfed.common.arrays import Arrays
from cropfed.common.errors import CropfedError
from cropfed.common.messages import HELLO, SCORE, Instruction
from cropfed.common.probes import Probe, Usage, total_usage
from cropfed.common.result import SERVER, Dropped, Node, Round
from cropfed.learning.method import WeightedMean
from cropfed.learning.methods import method_for
from cropfed.learning.metrics import add_tallies, scores, tally_shapes
from cropfed.server.checkpoint import Checkpoints
from cropfed.server.checks import array_problem, count_problem, tally_problem
from cropfed.server.exchange import Answer, exchange, wait_for_nodes
from cropfed.server.job import Job

# The greeting also waits for workers to start and load TensorFlow, which `round_timeout` need not cover.
START_SECONDS = 300.0


@dataclass(frozen=True)
class _Farm:
    node: int
    photos: int


@dataclass
class _Attendance:
    """One round's record. A farm that is dropped sits out the rest of the round, and is asked again in the next."""

    round: int
    dropped: dict[str, str]
    usage: dict[str, list[Usage]] = field(default_factory=lambda: defaultdict(list))


class Federation:
    def __init__(self, grid: Grid, job: Job) -> None:
        self._grid, self._job = grid, job
        self._method = method_for(job.recipe, len(job.classes))
        self._farms: dict[str, _Farm] = {}
        self._absent: dict[str, str] = {}

    def run(self) -> None:
        """Carry on from the job's checkpoint to its last round."""
        checkpoints = Checkpoints(self._job.checkpoints)
        mark, state = checkpoints.load()
        self._greet()
        for number in range(mark.round + 1, self._job.recipe.total_rounds + 1):
            attendance = _Attendance(number, dict(self._absent))
            with Probe() as probe:
                for step in self._method.steps(number):
                    state = self._train(step, state, attendance)
                counts = self._score(state, attendance)
            log = self._log(attendance, counts, probe.usage)
            checkpoints.save(mark.model_copy(update={"round": number}), state, log)

    def _greet(self) -> None:
        """Learn which node is which farm, and how many photos it will train on."""
        job = self._job
        nodes = wait_for_nodes(self._grid, len(job.farms), START_SECONDS)
        answers = exchange(self._grid, nodes, self._instruction(HELLO, 0), {}, START_SECONDS)
        found, failures = {}, set()
        for node, answer in zip(nodes, answers, strict=True):
            if isinstance(answer, str):
                failures.add(answer)
            elif problem := count_problem(answer.reply.count, 1, job.most_photos):
                self._absent[answer.reply.farm] = problem
            else:
                found[answer.reply.farm] = _Farm(node, answer.reply.count)
        self._farms = {name: found[name] for name in job.farms if name in found}
        unexplained = "; ".join(sorted(failures)) or "it did not connect"
        self._absent = {name: self._absent.get(name, unexplained) for name in job.farms if name not in found}
        self._require_quorum("The run cannot start", self._absent)

    def _train(self, step: str, state: Arrays, attendance: _Attendance) -> Arrays:
        shapes = self._method.reply_shapes(step, state)

        def problem(farm: _Farm, answer: Answer) -> str | None:
            return (
                count_problem(answer.reply.count, farm.photos, farm.photos)
                or array_problem(answer.arrays, shapes)
                or self._method.implausible(step, answer.arrays)
            )

        mean = WeightedMean()
        for answer in self._ask(step, state, attendance, problem):
            mean.add(answer.arrays, answer.reply.count)
        self._require_quorum(f"Round {attendance.round} failed", attendance.dropped)
        return self._method.combine(step, state, mean.result())

    def _score(self, state: Arrays, attendance: _Attendance) -> Arrays:
        def problem(_: _Farm, answer: Answer) -> str | None:
            return (
                count_problem(answer.reply.count, 0, self._job.most_photos)
                or array_problem(answer.arrays, tally_shapes(len(self._job.classes)))
                or tally_problem(answer.arrays, answer.reply.count)
            )

        counts: Arrays = {}
        for answer in self._ask(SCORE, state, attendance, problem):
            counts = add_tallies(counts, answer.arrays)
        return counts

    def _ask(
        self,
        step: str,
        state: Arrays,
        attendance: _Attendance,
        problem: Callable[[_Farm, Answer], str | None],
    ) -> Iterator[Answer]:
        """The good answers. The rest go into `attendance` as dropped."""
        asked = {name: farm for name, farm in self._farms.items() if name not in attendance.dropped}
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

    def _require_quorum(self, headline: str, dropped: dict[str, str]) -> None:
        farms, quorum = len(self._job.farms), self._job.quorum
        if farms - len(dropped) < quorum:
            reasons = "".join(f"\n  {name}: {reason}" for name, reason in dropped.items())
            raise CropfedError(
                f"{headline}: {farms - len(dropped)} of {farms} farms gave a good reply, and the quorum is "
                f"{quorum}.{reasons}\nMend that, then add --resume to carry on from the last finished round."
            )

    def _instruction(self, step: str, number: int) -> Instruction:
        job = self._job
        return Instruction(step=step, round=number, recipe=job.recipe, classes=job.classes, job=job.name)

    def _log(self, attendance: _Attendance, counts: Arrays, own: Usage) -> Round:
        farms = [Node(name=name, **total_usage(parts).model_dump()) for name, parts in attendance.usage.items()]
        # Up and down are as each node sees them: the server uploads what the farms download.
        traffic = {"bytes_up": sum(f.bytes_down for f in farms), "bytes_down": sum(f.bytes_up for f in farms)}
        scored = scores(counts, self._job.classes) if counts and counts["confusion"].any() else None
        return Round(
            round=attendance.round,
            # Farms compute their features side by side, so the round waits for the slowest.
            seconds=own.seconds + max(farm.feature_seconds for farm in farms),
            accuracy=scored.accuracy if scored else None,
            loss=scored.loss if scored else None,
            nodes=[*farms, Node(name=SERVER, **own.model_dump() | traffic)],
            dropped=[Dropped(name=name, reason=reason) for name, reason in attendance.dropped.items()],
        )
