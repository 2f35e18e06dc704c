import pandas as pd
import pytest


@pytest.fixture
def drawn(cli):
    """Runs `optrun plot`, and returns what it would draw."""

    def run(*words):
        cli("plot", *words, "out=drawn.csv")
        return pd.read_csv("drawn.csv")

    return run
