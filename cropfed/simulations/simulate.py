"""A whole simulation: read the photos, federate, train the baselines, write the run."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

from cropfed.common.errors import CropfedError
from cropfed.common.files import require_outside
from cropfed.common.progress import Progress
from cropfed.common.recipe import Recipe
from cropfed.common.recipe_file import load_recipe
from cropfed.common.result import Result
from cropfed.models.trunk import trunk_file
from cropfed.partitions.dealing import deal
from cropfed.partitions.splits import hold_out
from cropfed.photos.layout import list_photos
from cropfed.simulations.baselines import compare_farms, train_centralised
from cropfed.simulations.engine import Engine
from cropfed.simulations.federate import federate, require_same_recipe
from cropfed.simulations.run_folder import claim
from cropfed.simulations.study import Study


def simulate_federation(
    photos: Path,
    out: Path,
    recipe: Recipe,
    engine_for: Callable[[int], AbstractContextManager[Engine]],
    *,
    groups: Path | None,
    overwrite: bool,
    resume: bool,
    progress: Progress,
) -> Result:
    """`engine_for` gives a Flower engine with that many nodes."""
    require_outside(photos, out)
    listing = list_photos(photos, by_farm=recipe.partition == "folders")
    if recipe.partition == "folders":
        recipe = load_recipe(recipe, farms=len(listing.farms))
    if recipe.quorum and recipe.quorum > recipe.farms:
        raise CropfedError(f"The quorum is {recipe.quorum}, but there are only {recipe.farms} farms. Lower it.")

    with claim(out, overwrite=overwrite, resume=resume) as run:
        if resume and run.holds_a_run():
            require_same_recipe(run, recipe)
        with engine_for(recipe.farms) as engine:
            study = Study.prepare(listing, recipe, groups, progress)
            split = hold_out(study.photos, recipe)
            shares = deal(study.photos, split, recipe)
            state, rounds = federate(engine, study, shares, run, resume=resume, progress=progress)

        # Only now, with Flower gone, so that neither side's probes feel the other.
        central_state, epochs = train_centralised(study, split.train, split.test, progress)
        federated, centralised = (
            study.method.probabilities(each, study.examples(split.test)) for each in (state, central_state)
        )
        farms, comparison = compare_farms(study, shares, split.test, federated, centralised, progress)
        result = study.result(
            [split],
            federated=study.score(federated, split.test, curves=True),
            centralised=study.score(centralised, split.test, curves=True),
            comparison=comparison,
            farms=farms,
            rounds=rounds,
            centralised_epochs=epochs,
        )
        run.finish(result, recipe, trunk_file(recipe).read_bytes(), state)
    return result
