"""Turning overrides into drafts and specs, without training."""

from pathlib import Path

from hypothesis import HealthCheck, settings

from optrun._config.arguments import Arguments, read_request
from optrun._config.trials import spec_of
from optrun._spec.maker import SpecMaker

# Under these settings Hypothesis tries the same examples in every session.
SEEDED = settings(derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text, encoding="utf-8")


def drafts(*overrides):
    request = read_request(Arguments(overrides, multirun=True))
    return request.drafts(request.points())


def specs_for(*overrides, maker=None):
    maker = maker or SpecMaker()
    return [spec_of(draft, maker) for draft in drafts(*overrides)]
