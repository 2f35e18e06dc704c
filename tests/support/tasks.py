"""The names of the presets, and overrides for tasks that train in a moment."""

from optrun._schema import presets

# These put Hyperball around a rule, and need hidden matrices. updates/test_hyperball.py has them.
WITH_HYPERBALL = [
    name
    for name in presets.preset_names("optimizer")
    if "hyperball" in presets.load_preset("optimizer", name)
]
OPTIMIZERS = [name for name in presets.preset_names("optimizer") if name not in WITH_HYPERBALL]
SCHEDULES = presets.preset_names("scheduler")
CORE = [name for name in OPTIMIZERS if "_class_" in presets.load_preset("optimizer", name)]
TINY = (
    "data=blobs",
    "data.features=6",
    "data.classes=6",
    "model.hidden=[6]",
    "train.batch_size=32",
    "train.steps=20",
)
# This is TINY without the MLP's option, so that it suits any model.
TASK = tuple(override for override in TINY if not override.startswith("model."))
SMALL_TEXT = (
    "data=language",
    "data.characters=3000",
    "data.context=6",
    "train.batch_size=4",
    "train.steps=20",
)
IN_TORCH = "train.compile=false"  # and not in the native kernels
TINY_GPT = (*SMALL_TEXT, "model=gpt", "model.width=8")


def as_overrides(options, group="optimizer"):
    return [f"{group}.{key}={str(value).replace(' ', '')}" for key, value in options.items()]
