"""How many Ray workers a simulation gets, and each one's share of the cores and GPUs."""

import math
from dataclasses import dataclass

from cropfed.common.environment import usable_cores
from cropfed.common.errors import CropfedError
from cropfed.common.gpus import visible_gpus
from cropfed.common.recipe import Recipe
from cropfed.models.footprint import fits, require_memory

_MOST_BY_DEFAULT = 4


@dataclass(frozen=True)
class Workers:
    count: int
    threads: int
    gpu_share: float
    gpus: int

    def federation_config(self, farms: int) -> str:
        # Ray's CPUs are only slots: one for each worker, so that it starts no spare ones.
        return (
            f"num-supernodes={farms} client-resources-num-cpus=1 init-args-num-cpus={self.count} "
            f"client-resources-num-gpus={self.gpu_share} init-args-num-gpus={self.gpus}"
        )


def plan_workers(recipe: Recipe, wanted: int | None = None) -> Workers:
    if wanted is not None and wanted < 1:
        raise CropfedError(f"bad value {wanted} for 'workers'. It must be 1 or more.")
    cores, gpus = usable_cores(), len(visible_gpus())
    if wanted:
        count = min(recipe.farms, wanted)
        require_memory(recipe, count)
    elif recipe.method == "full":  # Farms side by side use the cores better than threads within one farm.
        count = next((n for n in range(min(recipe.farms, cores), 1, -1) if fits(recipe, n)), 1)
    else:  # Work on cached features is brief, so a worker for every core is not worth its start.
        count = min(recipe.farms, max(1, gpus, min(cores // 2, _MOST_BY_DEFAULT)))
    # A worker's share cannot span two GPUs, and rounding up would leave one worker without a place.
    share = math.floor(1000 / math.ceil(count / gpus)) / 1000 if gpus else 0.0
    return Workers(count, max(1, cores // count), share, gpus)
