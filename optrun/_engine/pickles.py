"""pickle, for checkpoints that name classes which have moved since. torch.load takes it as a module."""

import pickle
from typing import Any

_MOVED = {"optrun.optim._pieces": "optrun._updates.pieces"}


class Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return super().find_class(_MOVED.get(module, module), name)
