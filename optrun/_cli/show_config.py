"""--cfg job"""

from argparse import Namespace

import yaml

from optrun._base.errors import InputError, suggest
from optrun._config.arguments import Arguments, read_request
from optrun._config.tuned import with_tuned_values


def _part_of(key: str) -> str:
    return "hydra" if key == "hydra" else "job"


def main(flags: Namespace) -> int:
    is_sweep = flags.multirun or flags.command != "train"
    request = read_request(Arguments(flags.words, is_sweep, flags.config_dir, flags.config_name))
    drafts = request.drafts(request.points() if flags.command == "compare" else with_tuned_values(request))
    for number, draft in enumerate(drafts):
        shown = {key: value for key, value in draft.config.items() if flags.cfg in ("all", _part_of(key))}
        for part in flags.package.split(".") if flags.package else ():
            if not isinstance(shown, dict) or part not in shown:
                hint = suggest(part, shown if isinstance(shown, dict) else ())
                raise InputError(f"--package {flags.package}: there is no such key. {hint}")
            shown = shown[part]
        if len(drafts) > 1:
            print(f"--- # trial {number}")
        print(yaml.safe_dump(shown, sort_keys=False, allow_unicode=True), end="")
    return 0
