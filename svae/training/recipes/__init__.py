"""Recipe selection. A recipe defines the embeddings, initialization, batches, loss and schedule."""

from dataclasses import replace
from typing import Any

from svae.errors import InputError
from svae.training.recipes.base import Recipe
from svae.training.recipes.copier import CopierRecipe
from svae.training.recipes.gap_filling import GapFillingRecipe
from svae.training.recipes.learned import LearnedRecipe
from svae.training.recipes.paper import PaperRecipe
from svae.training.settings import BUDGETS

# The implicit values of settings that format 1 does not store.
_FORMAT_1 = {"coded": False, "tuned_words": 0, "every_gap": False, "length_bias": 0}


def build_recipe(
    options: dict[str, Any], gpu_count: int = 0, parent: dict[str, Any] | None = None
) -> Recipe:
    """Return the preset's recipe, adjusted for `gpu_count` and `parent`, with `options` on top."""
    recipe_type = _get_recipe_type(options)
    for name in options.keys() - recipe_type.get_field_names():
        recipe_types = LearnedRecipe, CopierRecipe, PaperRecipe
        presets = [other.preset for other in recipe_types if name in other.get_field_names()]
        if not presets:
            raise InputError(f"Training has no option {name!r}.")
        raise InputError(
            f"--{name.replace('_', '-')} is for reconstruction with --preset "
            f"{' or '.join(presets)}. Omit the option, or select that preset."
        )
    recipe = recipe_type(steps=1, **recipe_type.get_defaults(options))
    recipe = replace(recipe, task=options.get("task", recipe.task))
    if gpu_count:
        recipe = replace(recipe, **recipe.get_gpu_overrides(gpu_count))
    if parent is not None:
        recipe = replace(recipe, **recipe.get_finetune_overrides(parent))
    budget: dict[str, Any] = {"steps": None}
    if not options.keys() & BUDGETS:
        budget |= recipe.get_default_budget()
    return replace(recipe, **budget | options)


def restore_recipe(stored: dict[str, Any]) -> Recipe:
    """Rebuild a recipe from `stored`, which before format 3 has every recipe's settings."""
    stored = _FORMAT_1 | stored
    if stored["preset"] == "default":  # the copier's name up to version 0.3.0
        stored["preset"] = "copier"
    recipe_type = _get_recipe_type(stored)
    names = stored.keys() & recipe_type.get_field_names()
    return recipe_type(**{name: stored[name] for name in names})


def _get_recipe_type(options: dict[str, Any]) -> type[Recipe]:
    if options.get("preset") == "paper":
        return PaperRecipe
    if options.get("task") == "imputation":
        return GapFillingRecipe
    return CopierRecipe if options.get("preset") == "copier" else LearnedRecipe
