"""The CNN finds the channels of an image at either end of its shape."""

import numpy as np
import pytest
import torch

from tests.support.folders import weights

TASK = ("data=npz", "model=cnn", "model.channels=[2]", "train.steps=3", "train.batch_size=4")


def save_both_layouts(shape):
    x, y = np.random.default_rng(0).normal(size=(30, *shape)), np.arange(30) % 2
    np.savez("last.npz", x=x, y=y)
    np.savez("first.npz", x=np.moveaxis(x, 3, 1), y=y)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(6, 7, 1), (7, 6, 3), (6, 6, 4), (4, 4, 3), (6, 6, 9)])
def test_an_image_trains_alike_with_its_channels_first_or_last(cli, no_figures, shape):
    save_both_layouts(shape)
    for name in ("first", "last"):
        cli("-m", *TASK, "optimizer=sgd", "seed=0,1", f"data.path={name}.npz", f"out={name}")
    assert weights("last/1")["1.weight"].shape[1] == shape[2]
    torch.testing.assert_close(weights("last/1"), weights("first/1"))


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(3, 8, 2), (5, 6, 7)])
def test_a_shape_that_cannot_tell_needs_the_layout(cli, refused, no_figures, shape):
    save_both_layouts(shape)
    assert "model.layout=channels_last" in refused(*TASK, "data.path=last.npz")
    for name in ("first", "last"):
        cli(*TASK, "optimizer=sgd", f"data.path={name}.npz", f"model.layout=channels_{name}", f"out={name}")
    torch.testing.assert_close(weights("last"), weights("first"))
