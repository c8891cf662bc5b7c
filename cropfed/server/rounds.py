"""Runs a job's rounds: train, score, checkpoint."""

from collections.abc import Sequence

from flwr.serverapp import Grid

from cropfed.common.arrays import Arrays
from cropfed.common.messages import SCORE
from cropfed.common.probes import Probe, Usage, total_usage
from cropfed.common.result import SERVER, Dropped, Node, Round
from cropfed.learning.method import TRAIN
from cropfed.learning.methods import method_for
from cropfed.learning.metrics import add_tallies, mean_loss, scores, tally, tally_shapes
from cropfed.server.checkpoint import Checkpoint, Checkpoints
from cropfed.server.checks import array_problem, count_problem, tally_problem
from cropfed.server.exchange import Answer
from cropfed.server.job import Job
from cropfed.server.roster import Attendance, Farm, Roster
from cropfed.server.strategies import pool, server_step


class Federation:
    def __init__(self, grid: Grid, job: Job) -> None:
        self._job, self._roster = job, Roster(grid, job)
        self._method = method_for(job.recipe, len(job.classes))

    def run(self) -> None:
        """Carry on from the job's checkpoint to its last round, or until validation stops improving."""
        recipe, checkpoints = self._job.recipe, Checkpoints(self._job.checkpoints)
        now = checkpoints.load()
        while now.mark.round < recipe.total_rounds and not now.mark.best.out_of_patience(
            now.mark.round, recipe.patience
        ):
            now, log = self._round(now)
            checkpoints.save(now, log)

    def _round(self, before: Checkpoint) -> tuple[Checkpoint, Round]:
        number, state, memory = before.mark.round + 1, before.state, before.memory
        attendance = self._roster.open_round(number)
        with Probe() as probe:
            for step in self._method.steps(number):
                asked = self._roster.sample(number) if step == TRAIN else self._job.farms
                pooled = self._gather(asked, step, state, attendance)
                if step == TRAIN:
                    pooled, memory = server_step(self._job.recipe, number, state, pooled, memory)
                state = self._method.combine(step, state, pooled)
            counts = {} if self._job.recipe.private else self._score(state, attendance)
        if self._job.held_out:  # The simulation's own measurement, so not the server's cost.
            held_out = self._job.held_out.examples(self._job.classes)
            counts = tally(self._method.probabilities(state, held_out), held_out.labels)
        log = self._log(attendance, counts, probe.usage)
        best = before.mark.best.after(
            number, log.val_loss, int(counts["validation"][1]) if "validation" in counts else 0
        )
        mark = before.mark.model_copy(update={"round": number, "best": best})
        return Checkpoint(mark, state, memory), log

    def _gather(self, asked: Sequence[str], step: str, state: Arrays, attendance: Attendance) -> Arrays:
        shapes = self._method.reply_shapes(step, state)

        def problem(farm: Farm, answer: Answer) -> str | None:
            return (
                count_problem(answer.reply.count, farm.count, farm.count)
                or array_problem(answer.arrays, shapes)
                or self._method.implausible(step, answer.arrays)
            )

        answers = self._roster.ask(asked, step, state, attendance, problem)
        pooled = pool(self._job.recipe, ((answer.arrays, answer.reply.count) for answer in answers))
        self._roster.require_quorum(asked, attendance)
        return pooled

    def _score(self, state: Arrays, attendance: Attendance) -> Arrays:
        def problem(_: Farm, answer: Answer) -> str | None:
            return (
                count_problem(answer.reply.count, 0, self._job.most_photos)
                or array_problem(answer.arrays, tally_shapes(len(self._job.classes)) | {"validation": (2,)})
                or tally_problem(answer.arrays, answer.reply.count)
            )

        counts: Arrays = {}
        for answer in self._roster.ask(self._job.farms, SCORE, state, attendance, problem):
            counts = add_tallies(counts, answer.arrays)
        return counts

    def _log(self, attendance: Attendance, counts: Arrays, own: Usage) -> Round:
        usage = attendance.usage
        farms = [Node(name=name, **total_usage(usage[name]).model_dump()) for name in self._job.farms if name in usage]
        # Up and down are as each node sees them: the server uploads what the farms download.
        traffic = {"bytes_up": sum(f.bytes_down for f in farms), "bytes_down": sum(f.bytes_up for f in farms)}
        scored = scores(counts, self._job.classes) if counts and counts["confusion"].any() else None
        return Round(
            round=attendance.round,
            # Farms compute their features side by side, so the round waits for the slowest.
            seconds=own.seconds + max(farm.feature_seconds for farm in farms),
            accuracy=scored.accuracy if scored else None,
            loss=scored.loss if scored else None,
            val_loss=mean_loss(counts["validation"]) if "validation" in counts else None,
            trained=[name for name in self._roster.sample(attendance.round) if name not in attendance.dropped],
            nodes=[*farms, Node(name=SERVER, **own.model_dump() | traffic)],
            dropped=[Dropped(name=name, reason=reason) for name, reason in attendance.dropped.items()],
        )
