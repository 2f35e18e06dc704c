"""Trains a stack of any problem. `job` is the way in, and `trainer.make_runner` lists the runners."""
