"""Makes a stored trial anew with other values of its searched keys. It reads no YAML, which may be gone."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from optrun._config import idle
from optrun._config.draft import Draft, resolved_and_checked
from optrun._config.trials import make_trial, overrides_of
from optrun._schema import presets
from optrun._spec import environment
from optrun._spec.assignment import Assignment, assign, with_values
from optrun._spec.maker import SpecMaker
from optrun._store.plan import PlannedTrial


def recipe_of(draft: Draft) -> dict[str, Any]:
    """What a plan keeps beside the trial, so that interpolations can follow the new values."""
    return {"written": draft.written, "choices": dict(draft.choices), "overrides": overrides_of(draft)}


def resampled(
    trial: PlannedTrial, recipe: Mapping[str, Any], values: Mapping[str, Any], maker: SpecMaker
) -> PlannedTrial:
    """Raises InputError if these values make no trial."""
    written, choices = copy.deepcopy(recipe["written"]), recipe["choices"]
    before = copy.deepcopy(resolved_and_checked(written, choices))
    for key, value in values.items():
        assign(written, Assignment(key, [value]), choices)
    after = resolved_and_checked(written, choices)
    # Only what the values change is taken, so the time of day or a moved file changes nothing.
    changed = {
        f"{section}.{name}": value
        for section in (*presets.GROUPS, "train")
        for name, value in after[section].items()
        if value != before[section][name] and not environment.is_placeholder(trial.config[section].get(name))
    }
    # A key that was idle in the stored trial may act in this one.
    trial = replace(trial, overrides=recipe.get("overrides", trial.overrides))
    new = with_values(trial, {**values, **changed})
    draft = Draft(environment.revealed(new.config), written, choices, set(), frozenset(), [], {})
    checked, spec = make_trial(draft, maker)
    return replace(
        idle.without(new, idle.keys_in_trial(spec), written),
        config=checked.config,
        swept={**trial.swept, **values},
        data_fingerprint=checked.data_fingerprint,
        constant_scores=checked.constant_scores,
    )
