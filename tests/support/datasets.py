"""Loading a data set, without training on it."""

from pathlib import Path

from optrun import _data
from optrun._schema.options import check_values
from optrun._schema.presets import Choice


def data_of(spec):
    return _data.load(spec.data.choice)


def load_data(name, **options):
    return _data.load(Choice(name, check_values(_data.data_options(name), options)))


def load_csv(content, **options):
    Path("table.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    return load_data("csv", path="table.csv", **options)
