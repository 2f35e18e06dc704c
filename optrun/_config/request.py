"""What a command line asks for: its assignments, and the drafts that they expand to."""

import itertools
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from optrun._base.errors import InputError, shorten, suggest
from optrun._config.arithmetic import EVAL
from optrun._config.compose import Composer, refuse_replaced
from optrun._config.crossing import Point, check_count, cross, ranges_in
from optrun._config.draft import Draft, compose_draft
from optrun._config.overrides import PATH_KEYS, parse
from optrun._schema import presets
from optrun._schema.settings import Cluster, CommandSettings, Compare, Plot, Search
from optrun._spec.assignment import Assignment, spell
from optrun._spec.interval import sobol_points
from optrun._spec.nested import leaf_keys

_COMMAND_SECTIONS = ("search", "compare", "plot", "cluster")
_NUMBERS_SWEPT = re.compile(r"(?=.*[,(])([-+\d\s.,()\[\]e%]|true|false|null|range|interval|tag|log|int)*")


@dataclass
class Arguments:
    overrides: Sequence[str]
    multirun: bool = False
    config_dirs: Sequence[str] = ()
    config_name: str | None = None

    @property
    def config_flags(self) -> list[str]:
        flags = [word for folder in self.config_dirs for word in ("--config-dir", folder)]
        return [*flags, "--config-name", self.config_name] if self.config_name else flags


@dataclass
class Request:
    composer: Composer
    assignments: list[Assignment]
    is_sweep: bool
    repeat_with: list[str]  # what a command needs, beside a trial's overrides, to repeat that trial
    zipped: list[str]  # the keys whose lists advance together
    notes: list[str] = field(default_factory=list)

    @cached_property
    def _first_draft(self) -> Draft:
        point = [each.fixed(each.interval.at(0.5)) if each.interval else each for each in self.points()[0]]
        return compose_draft(self.composer, point, check=False)

    @cached_property
    def settings(self) -> CommandSettings:
        """Read from a whole draft, since any file or key may set them or be interpolated in them."""
        config = self._first_draft.config
        return CommandSettings(
            Search(**config["search"]),
            Compare(**config["compare"]),
            Plot(**config["plot"]),
            Cluster(**config["cluster"]),
            reuse=config["reuse"] or [],
        )

    def out(self, first: Draft) -> Path | None:
        """Where to write. It is read from a draft, because it may be built from other keys."""
        hydra = first.config["hydra"]
        folders = [
            hydra.get(name, {}).get("dir")
            for name in (("sweep", "run") if self.is_sweep else ("run", "sweep"))
        ]
        chosen = next((each for each in (first.config["out"], *folders) if each is not None), None)
        if chosen == "":
            raise InputError("out= is empty: expected a path.")
        return None if chosen is None else Path(str(chosen)).expanduser()

    def refuse(self, keys: Collection[str], command: str) -> None:
        """Nothing is ignored, so keys or sections that this command would not read are errors."""

        def is_idle(key: str) -> bool:
            return key in keys or key.partition(".")[0] in keys

        for each in self.assignments:
            if is_idle(each.key):
                raise InputError(f"{each.key} has no effect on {command}.")
        # A file may serve several commands.
        if idle := sorted(filter(is_idle, self._first_draft.keys_set)):
            self.notes.append(f"{', '.join(idle)}: no effect on {command}.")

    def refuse_idle_search(self) -> None:
        if not self.is_sweep:
            self.refuse(("search.zip",), "a single run")
        if not any(each.interval for each in self.assignments):
            self.refuse(("search.trials", "search.method"), "a command without an interval(a,b)")

    def points(self) -> list[Point]:
        """The comma lists crossed in Hydra's order, each point with the `only.` assignments that fit it."""
        common = [each for each in self.assignments if not each.key.startswith("only.")]
        special = [each for each in self.assignments if each.key.startswith("only.")]
        points, used, seen, made = [], set(), set(), set()
        for point in cross(common, self.zipped if self.is_sweep else ()):
            names = self._chosen_names(point) if special else []
            seen.update(names)
            own = {}
            for each, name in itertools.product(special, names):
                if each.key.startswith(prefix := f"only.{name}."):
                    used.add(each.key)
                    _check_varies(each.key.removeprefix(prefix))
                    own[each.key.removeprefix(prefix)] = replace(each, key=each.key.removeprefix(prefix))
            # A value that only some trials have tells them apart, as a swept one does.
            extras = cross([replace(each, is_sweep=self.is_sweep) for each in own.values()])
            kept = [each for each in point if each.key not in own]
            # Where `only.` replaces a swept key, that sweep's other values would give the same trials again.
            identity = repr((kept, own))
            if len(kept) == len(point) or identity not in made:
                points += [[*kept, *extra] for extra in extras]
            made.add(identity)
            check_count(len(points))
        for point in points:
            _check_sweeps_hold(point)
        for each in special:
            if each.key not in used:
                name = each.key.split(".")[1]
                raise InputError(
                    f"{each.key}: expected only.CHOICE.KEY, and no trial has {name}. "
                    f"{suggest(name, sorted(seen))}"
                )
        return points

    def _chosen_names(self, point: Point) -> list[str]:
        choices = compose_draft(self.composer, _choices_in(self.composer, point), check=False).choices
        swept = [spell(each.values[0]) for each in point if each.is_sweep and each.values]
        return [name for name in (*choices.values(), *swept) if isinstance(name, str)]

    def sample(self, point: Point) -> list[Point]:
        """Replace intervals by `search.trials` quasi-random values, the same each time."""
        if not (ranges := ranges_in(point)):
            return [point]
        return [
            [each.fixed(values[each.key]) if each.interval else each for each in point]
            for values in sobol_points(ranges, self.settings.search.trials)
        ]

    def drafts(self, points: Sequence[Point]) -> list[Draft]:
        trials = self.settings.search.trials
        check_count(sum(trials if any(each.interval for each in point) else 1 for point in points))
        drafts = [compose_draft(self.composer, each) for point in points for each in self.sample(point)]
        for draft in drafts:
            self._check_same_command(draft)
        return drafts

    def _check_same_command(self, draft: Draft) -> None:
        """A swept file, or an interpolation, may set what holds for the whole command."""
        for section in _COMMAND_SECTIONS:
            for key, value in draft.config[section].items():
                if value != self._first_draft.config[section][key]:
                    _check_varies(f"{section}.{key}")
        if "experiment" in draft.swept and _sweeper_params(draft.config):
            raise InputError(f"experiment={draft.choices['experiment']} is a sweep itself, so run it alone.")


def _choices_in(composer: Composer, assignments: Sequence[Assignment]) -> Point:
    return [each for each in assignments if composer.is_group(each.key) and len(each.values) == 1]


def _sweeper_params(config: dict[str, Any]) -> dict[str, Any]:
    params = config["hydra"].get("sweeper", {}).get("params") or {}
    if not isinstance(params, dict):
        raise InputError("hydra.sweeper.params: expected `KEY: A,B` lines.")
    return params


def _slot(each: Assignment) -> object:
    """A later assignment to a key replaces an earlier one, but dictionaries merge."""
    return id(each) if each.values and isinstance(each.values[0], dict) else each.key


def _keys_set_by(assignment: Assignment) -> set[str]:
    return set(leaf_keys({assignment.key: assignment.values[0] if assignment.values else None}))


def _check_sweeps_hold(point: Point) -> None:
    """Trials are named by their swept values, so no other assignment may change or add to one of those."""
    if not any(isinstance(value, dict) for each in point for value in each.values):
        return  # only dicts merge
    for index, swept in enumerate(point):
        for later in point[index + 1 :] if swept.is_sweep else ():
            if later.is_sweep and later.key == swept.key:
                raise InputError(
                    f"{swept.key} is swept twice. Sweep each of its keys, as in {swept.key}.KEY=A,B."
                )
            if both := sorted(_keys_set_by(later) & _keys_set_by(swept)):
                raise InputError(f"{both[0]} is swept, and {later.key} sets it again. Give it only once.")


def is_trial_key(key: str) -> bool:
    return key.partition(".")[0] not in ("out", "reuse", "hydra", *_COMMAND_SECTIONS)


def _check_varies(key: str) -> None:
    if not is_trial_key(key) or key == "rank_by":
        raise InputError(f"{key} holds for the whole command, so it cannot differ between trials.")


class _Layout(NamedTuple):
    """The keys that decide what the trials are, and so are read before any trial is."""

    mode: str
    params: list[Assignment]
    zipped: list[str]


def _sweeper_param(composer: Composer, draft: Draft, key: str) -> Assignment:
    value, written = _sweeper_params(draft.config)[key], _sweeper_params(draft.written).get(key)

    def parsed(value: Any) -> Assignment:
        text = value if isinstance(value, str) else spell(value)
        if key in PATH_KEYS and "," in text and not text.startswith(("'", '"')):
            _check_varies(key)  # here a comma is far more likely a sweep than part of a path
        return parse(f"{key}={text}", composer.choices)

    if EVAL in repr(written):
        return parsed(written)  # each trial computes it from its own keys
    if "${" in repr(written) and _may_be_the_users(key, draft) and not _NUMBERS_SWEPT.fullmatch(str(value)):
        return parsed(written)  # or a secret would be stored among the trial's overrides
    return parsed(value)


def _may_be_the_users(key: str, draft: Draft) -> bool:
    """Return whether `key` may be an argument of the user's code. Which code that is may still be swept."""
    if not (found := re.search(r"\b(model|optimizer|scheduler)\.(\w+)", key)):
        return False
    group, name = found.groups()
    return name not in draft.config[group] or presets.is_import_path(draft.config[group]["_target_"])


def _layout(composer: Composer, typed: Sequence[Assignment]) -> _Layout:
    single = [each for each in typed if not each.is_sweep and not each.key.startswith("only.")]
    early = [
        each
        for each in single
        if each.key.partition(".")[0] == "hydra" or each.key == "search.zip" or composer.is_group(each.key)
    ]
    draft = compose_draft(composer, early, check=False)
    config = draft.config
    mode = str(config["hydra"].get("mode") or "").upper()
    if mode not in ("", "RUN", "MULTIRUN"):
        raise InputError(f"hydra.mode={config['hydra']['mode']}: expected RUN or MULTIRUN.")
    params = [_sweeper_param(composer, draft, key) for key in _sweeper_params(config)]
    zipped, fixed = config["search"]["zip"] or [], {each.key for each in single}
    if "search.zip" not in fixed and fixed.intersection(zipped):
        # A value that is typed wins over a file's list, as always, and leaves the file's zip.
        rest = [key for key in zipped if key not in fixed]
        zipped = rest if len(rest) > 1 else []
    return _Layout(mode, params, zipped)


def _refuse_bare_words(composer: Composer, words: Sequence[str]) -> None:
    def is_bare(word: str) -> bool:
        return "=" not in word and not word.startswith("~")

    start = next((index for index, word in enumerate(words) if is_bare(word)), None)
    if start is None:
        return
    bare = list(itertools.takewhile(is_bare, words[start:]))
    hint = composer.hint_for_names(",".join(bare).split(","))
    before = words[start - 1] if start else ""
    if "=" in before and (not hint or f" {before.partition('=')[0]}=" in hint):
        hint = f"Several values are joined by commas, as in {shorten(','.join([before, *bare]))}."
    raise InputError(f"{shorten(bare[0])}: expected KEY=VALUE. {hint or ''}".strip())


def read_request(arguments: Arguments) -> Request:
    presets.search_for_modules(str(Path.cwd()))
    composer = Composer(arguments.config_dirs, arguments.config_name)
    for text in arguments.overrides:
        refuse_replaced(text.partition("=")[0])
    _refuse_bare_words(composer, arguments.overrides)
    typed = [parse(text, composer.choices) for text in arguments.overrides]
    mode, params, zipped = _layout(composer, typed)
    is_sweep = arguments.multirun or mode == "MULTIRUN"
    assignments = list({_slot(each): each for each in (*(params if is_sweep else ()), *typed)}.values())
    for each in (each for each in assignments if each.is_sweep):
        refuse_replaced(each.key)
        _check_varies(each.key)
        if not is_sweep:
            raise InputError(
                f"{each.key} has several values. To sweep them, add -m. For a list, write {each.key}=[A,B]; "
                f"for text with a comma, \"{each.key}='A,B'\"."
            )
    flags = arguments.config_flags
    if mode == "MULTIRUN":
        flags.append("hydra.mode=RUN")
    request = Request(composer, assignments, is_sweep, flags, zipped)
    if params and not is_sweep and not mode:
        request.notes.append("hydra.sweeper.params applies only to sweeps: add -m to use it.")
    return request
