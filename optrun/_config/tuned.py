"""`settings=DIR`: each trial takes the values that a comparison tuned for its candidate."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from optrun._analysis.keys import BASE_WIDTH, WIDTHS, amount_of, describe, only, varying, without
from optrun._base.errors import InputError, listed
from optrun._base.text import show
from optrun._config.draft import Draft
from optrun._config.entries import Entry, entries_in
from optrun._config.leaderboard import LEADERBOARD, Leaderboard
from optrun._config.overrides import Point, ranges_in
from optrun._config.request import Request
from optrun._config.search_space import WARMUP, assignments_of, has_warmup, is_within
from optrun._schema.interval import Interval
from optrun._schema.presets import BUNDLES, GROUPS
from optrun._spec.assignment import Assignment
from optrun._spec.interpolation import leaves
from optrun._store import runs

_MOST_NOTES = 8
_OF_THE_BASE_MODEL = ("init_std", "output_scale")


@dataclass
class Tuned:
    """What one point takes from the comparison."""

    source: str  # its folder, or the leaderboard
    options: dict[str, Any]  # that named the candidate there
    choices: list[dict[str, Any]]  # the values of each tuning
    best_tuning: int
    ranges: dict[str, Interval]  # in which they were searched
    assignments: list[Assignment]  # that give the point the candidate's setting


class _NotFound(InputError):
    """The comparison has no candidate for a point."""


def with_tuned_values(request: Request) -> list[Point]:
    """Return the request's points, each with its candidate's setting if `settings` is given."""
    points = request.points()
    if not request.settings.tuned_in:
        return points
    source, notes, tuned_points = _Source(request.settings.tuned_in), dict[str, None](), []
    for point in points:
        draft = request.draft_in_the_middle(point)
        tuned = source.tuned_for(draft, request.notes)
        tuned_points.append([*point, *tuned.assignments])
        notes[source.about(draft, tuned.options | tuned.choices[tuned.best_tuning])] = None
    request.notes += list(notes)[:_MOST_NOTES]
    return tuned_points


def tuned_for_candidates(request: Request, points: Sequence[Point]) -> list[Tuned | None]:
    """Return what `settings` has for each candidate. It must have something for one of them."""
    if not request.settings.tuned_in:
        return [None] * len(points)
    source, found, missing = _Source(request.settings.tuned_in), list[Tuned | None](), []
    for point in points:
        draft = request.draft_in_the_middle(point)
        try:
            tuned = source.tuned_for(draft, request.notes)
            source.check_is_no_variant(draft, ranges_in(point))
            found.append(tuned)
            if tuned.options:
                request.notes.append(source.about(draft, tuned.options))
        except _NotFound as error:
            found.append(None)
            missing.append(error)
    if not any(found):
        raise missing[0]
    return found


class _Source:
    def __init__(self, typed: str) -> None:
        self.typed = typed
        self.leaderboard = Leaderboard() if typed == LEADERBOARD else None
        self.place, self.entries = (typed, []) if self.leaderboard else self._read_folder()

    def _read_folder(self) -> tuple[str, list[Entry]]:
        try:
            folder = runs.opened(self.typed)
        except InputError as error:
            is_misspelt = get_close_matches(self.typed, [LEADERBOARD], cutoff=0.8)
            hint = f" Did you mean {LEADERBOARD}?" if is_misspelt else ""
            raise InputError(f"settings: {error}{hint}") from None
        if not folder.plan.comparison:
            raise self._refusal("it holds no comparison. Name a folder that optrun compare wrote.")
        return str(folder.path.absolute()), entries_in(folder)

    def _refusal(self, reason: str, kind: type[InputError] = InputError) -> InputError:
        return kind(f"settings={self.typed}: {reason}")

    def about(self, draft: Draft, taken: Mapping[str, Any]) -> str:
        values = describe(taken) or "nothing, since it tuned no key that you left open"
        return f"From {self.typed}, for {draft.names['optimizer']}: {values}"

    def tuned_for(self, draft: Draft, notes: list[str]) -> Tuned:
        entries = self.leaderboard.entries_for(draft, notes) if self.leaderboard else self.entries
        candidate = self._fitting(entries, draft)
        if candidate.fault:
            raise self._refusal(candidate.fault)
        # The options that name it, as only.sgd.optimizer.momentum=0.9 does, are part of what was tuned.
        naming = [key for key in candidate.keys if key.startswith(("optimizer.", "scheduler."))]
        keys = [key for key in (*naming, *candidate.ranges) if not is_within(key, draft.given)]
        if unsuited := _of_another_schedule(keys, candidate, draft):
            schedule = f"scheduler={candidate.names['scheduler']}"
            notes.append(f"Not taken from {self.typed}, which has {schedule}: {listed(unsuited)}.")
        keys = [key for key in keys if key not in unsuited]
        ranges = only(candidate.ranges, keys)
        choices = [only(choice, ranges) for choice in candidate.choices]
        options = only(candidate.keys, keys) | self._mup_for(candidate, draft)
        best = candidate.best_tuning
        assignments = assignments_of(draft, options | choices[best])
        return Tuned(self.place, options, choices, best, ranges, assignments)

    def check_is_no_variant(self, draft: Draft, searched: Collection[str]) -> None:
        """A variant, such as Muon with Hyperball, would be judged at settings that suit the plain rule."""
        if self.leaderboard and (option := self.leaderboard.option_changed_in(draft, searched)):
            advice = "To tune yours, leave settings out."
            raise self._refusal(f"it has {draft.names['optimizer']} only with {option}. {advice}", _NotFound)

    def _mup_for(self, candidate: Entry, draft: Draft) -> dict[str, int]:
        """Return the base width, if the candidate had one. Without it, its rate would suit no other width."""
        theirs, ours = candidate.model_under_mup, draft.config["model"]
        if theirs.get("_target_") != ours["_target_"]:
            return {}
        # These are not taken, since a rival that takes no settings would then train another model.
        for name, value in only(theirs, _OF_THE_BASE_MODEL).items():
            if value != ours[name] and f"model.{name}" not in draft.keys_set:
                raise self._refusal(
                    f"its base model has model.{name}={show(value)}. Add that, or your own value."
                )
        return without({BASE_WIDTH: theirs["base_width"]}, *draft.keys_set)

    def _fitting(self, entries: Sequence[Entry], draft: Draft) -> Entry:
        """Return the one candidate with this optimizer that agrees with what the user gave."""
        optimizer, given = draft.names["optimizer"], _given_values(draft)
        fitting = [rival for rival in entries if rival.names["optimizer"] == optimizer]
        if not fitting:
            known = listed(rival.names["optimizer"] for rival in entries)
            raise self._refusal(f"it has no optimizer={optimizer}, only {known}.", _NotFound)
        for key, values in varying(rival.keys for rival in fitting).items():
            has_mup = all(rival.model_under_mup for rival in fitting)
            if key in WIDTHS and has_mup and given.get(key) not in values:
                given[key] = max(values, key=amount_of)  # under muP, its setting suits any other width
            if key in given:
                fitting = [rival for rival in fitting if _are_same(rival.keys.get(key), given[key])]
            if not fitting:
                known = listed(map(show, values))
                raise self._refusal(
                    f"it has no {key}={show(given[key])} for {optimizer}, only {known}.", _NotFound
                )
        if open_keys := varying(rival.keys for rival in fitting):
            key, values = next(iter(open_keys.items()))
            raise self._refusal(f"several candidates fit. Give {key}, as one of {listed(map(show, values))}.")
        return fitting[0]


def _are_same(first: Any, second: Any) -> bool:
    return first == second or show(first) == show(second)


def _given_values(draft: Draft) -> dict[str, Any]:
    """Return what was typed, or set by a workload or an experiment. Defaults choose no candidate."""
    values = {".".join(path): value for path, value in leaves(draft.config)}
    given = only(values, draft.keys_set) | without(draft.choices, *GROUPS)
    if any(map(draft.choices.get, BUNDLES)):
        given |= draft.names
    typed = {assignment.key: assignment.values[0] for assignment in draft.assignments}
    return {key: value for key, value in given.items() if value is not None} | typed


def _of_another_schedule(keys: Sequence[str], candidate: Entry, draft: Draft) -> list[str]:
    """Return the keys that belong to the candidate's schedule. A warmup suits any other that has one."""
    if candidate.names["scheduler"] == draft.names["scheduler"]:
        return []
    shared = [WARMUP] if has_warmup(draft) else []
    return [key for key in keys if key.startswith("scheduler.") and key not in shared]
