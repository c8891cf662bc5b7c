"""One farm's privacy spending in one run. Each release is written down before it is made."""

import math
from dataclasses import dataclass
from pathlib import Path

from cropfed.common.errors import CropfedError
from cropfed.common.files import write_atomically
from cropfed.common.recipe import Recipe
from cropfed.common.record import Record, parse_stored
from cropfed.learning.privacy.accounting import Release, epsilon_of, noise_for
from cropfed.learning.privacy.noise import gaussian

# Shares of the Rényi budget under `epsilon`, and multiples of the noise under `noise_multiplier`.
_COUNT_SHARE, _COUNT_NOISE = 0.02, 4.0
_MEAN_SHARE, _MEAN_NOISE = 0.1, 2.0


class Entries(Record):
    format: int = 1
    units: int | None = None
    statistics: tuple[Release, ...] = ()
    steps: tuple[Release, ...] = ()


@dataclass(frozen=True)
class Epoch:
    """A private epoch that has been paid for."""

    steps: int
    rate: float
    noise: float
    expected_batch: float


class Ledger:
    """Kept in memory, and at `path` too if there is one."""

    def __init__(self, recipe: Recipe, path: Path | None = None) -> None:
        self._recipe, self._path = recipe, path
        self._entries = parse_stored(Entries, path.read_bytes(), path) if path and path.exists() else Entries()

    def epsilon(self) -> float:
        return epsilon_of(self._entries.statistics + self._entries.steps, self._recipe.delta)

    def noisy_units(self, units: int) -> int:
        """Drawn once. The true count never sets a sampling rate, a number of steps or a weight."""
        if self._entries.units is None:
            noise = self._spend_on_statistic(_COUNT_SHARE, _COUNT_NOISE)
            self._write(units=math.ceil(max(units + noise * float(gaussian(1)[0]), noise)))
        return self._entries.units or 1

    def spend_on_mean(self) -> float:
        """The noise for one sum of vectors no longer than 1."""
        return self._spend_on_statistic(_MEAN_SHARE, _MEAN_NOISE)

    def spend_on_epoch(self, units: int, epochs_left: int) -> Epoch:
        noisy_units = self.noisy_units(units)
        rate = min(1.0, self._recipe.batch_size / noisy_units)
        steps = math.ceil(noisy_units / self._recipe.batch_size)
        noise = self._recipe.noise_multiplier or self._calibrate(rate, steps, epochs_left)
        earlier = self._entries.steps
        if earlier and (earlier[-1].noise, earlier[-1].rate) == (noise, rate):
            self._write(steps=(*earlier[:-1], Release(noise=noise, rate=rate, times=earlier[-1].times + steps)))
        else:
            self._write(steps=(*earlier, Release(noise=noise, rate=rate, times=steps)))
        return Epoch(steps, rate, noise, rate * noisy_units)

    def _calibrate(self, rate: float, steps: int, epochs_left: int) -> float:
        """For the whole run. After a round that had to be repeated, what is left is spread over the rest."""
        recipe, entries = self._recipe, self._entries
        planned = steps * recipe.total_epochs
        noise = noise_for(recipe.epsilon, recipe.delta, entries.statistics, rate, planned)
        on_course = sum(each.times for each in entries.steps) + steps * epochs_left <= planned
        if not (noise and on_course and all(each.noise >= noise for each in entries.steps)):
            spent = entries.statistics + entries.steps
            room = self.epsilon() < 0.995 * (recipe.epsilon or 0)
            noise = noise_for(recipe.epsilon, recipe.delta, spent, rate, steps * epochs_left) if room else None
        if noise is None:
            raise self._spent()
        return noise

    def _spend_on_statistic(self, share: float, multiple: float) -> float:
        recipe = self._recipe
        noise = recipe.noise_multiplier * multiple or (noise_for(recipe.epsilon, recipe.delta) or 0) / math.sqrt(share)
        statistics = (*self._entries.statistics, Release(noise=noise))
        if recipe.epsilon and epsilon_of(statistics + self._entries.steps, recipe.delta) > recipe.epsilon:
            raise self._spent()
        self._write(statistics=statistics)
        return noise

    def _spent(self) -> CropfedError:
        return CropfedError(
            f"its budget of ε = {self._recipe.epsilon:g} is spent. To keep the model so far, resume with --rounds set "
            "to the finished rounds"
        )

    def _write(self, **changes: object) -> None:
        self._entries = self._entries.model_copy(update=changes)
        self.save()

    def save(self) -> None:
        if self._path:
            write_atomically(self._path, self._entries.model_dump_json())
