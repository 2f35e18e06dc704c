"""`optrun list NAME` says what each option means."""

import re
from pathlib import Path

import pytest

from optrun._config.catalogue import description_of, meaning_of
from optrun._config.compose import Composer
from optrun._schema import presets
from optrun._schema.settings import SECTIONS


@pytest.mark.slow
@pytest.mark.parametrize("group", presets.GROUPS)
def test_every_option_of_every_choice_has_a_meaning(group):
    composer = Composer()
    entries = [description_of(composer, group, name) for name in presets.preset_names(group)]
    options = {(entry.target, name) for entry in entries for name in entry.options}
    assert {option for option in options if not meaning_of(group, *option)} == set()


@pytest.mark.parametrize("section", SECTIONS)
def test_every_key_of_a_section_is_listed_with_its_meaning(cli, section):
    listed = cli("list", section).out
    for name in SECTIONS[section]:
        meaning = meaning_of(section, "", name)
        assert meaning and re.search(rf"{section}\.{name} .*{re.escape(meaning)}", listed), name


def test_a_choices_own_options_come_first(cli):
    own, shared = cli("list", "lamb").out.split("Every optimizer also takes")
    assert re.search(r"optimizer\.upper_bound +null +The largest weight norm", own)
    assert "optimizer.weight_decay " in own and "optimizer.clip_norm " not in own
    assert "optimizer.clip_norm " in shared and "\noptimizer.beta1" not in shared


def test_a_name_means_what_its_rule_makes_of_it(cli):
    assert "average of squared gradients" in cli("list", "adam").out
    assert "average of squared gradients" not in cli("list", "lion").out
    Path("my_rule.py").write_text(
        "import optrun\n\n@optrun.rule\ndef mine(p, beta2=0.5):\n    return p.grad\n"
    )
    listed = cli("list", "my_rule.mine").out
    assert re.search(r"optimizer\.beta2 +0.5 +a number", listed) and "Limits the norm" in listed
