"""Hints at what to type for a name that torch or a paper uses, and that no preset has."""

_SCHEDULER_MODULE = "torch.optim.lr_scheduler."
_COMBINED = "any schedule with scheduler.warmup_steps, or scheduler=expression"
_IN_PLACE_OF = {
    "scheduler": {
        "ChainedScheduler": _COMBINED,
        "ConstantLR": "scheduler=warmup scheduler.warmup_mode=constant",
        "CosineAnnealingLR": "scheduler=cosine",
        "CosineAnnealingWarmRestarts": "scheduler=cosine_restarts",
        "CyclicLR": "scheduler=cyclic",
        "ExponentialLR": "scheduler=exponential",
        "LambdaLR": "scheduler=expression, or the import path of your function of `step`",
        "LinearLR": "scheduler=warmup to rise, or scheduler=linear to fall",
        "MultiStepLR": "scheduler=multistep",
        "MultiplicativeLR": "scheduler=exponential, or scheduler=expression",
        "OneCycleLR": "scheduler=one_cycle",
        "PolynomialLR": "scheduler=polynomial",
        "ReduceLROnPlateau": "scheduler=plateau",
        "SequentialLR": _COMBINED,
        "StepLR": "scheduler=step",
    },
    # torch's other optimizers have presets of the same name, in lower case.
    "optimizer": {
        "ASGD": "optimizer=torch.optim.ASGD",
        "LBFGS": "optimizer=torch.optim.LBFGS",
        "Rprop": "optimizer=torch.optim.Rprop",
        "SparseAdam": "optimizer=adam, since a run's gradients are dense",
    },
}
_FROM_PAPERS = {
    "Hyperball": "optimizer=muon_h, or optimizer.hyperball=[role:hidden] with any optimizer",
    "PSGD": "optimizer=kron",
    "SAM": "optimizer.sam_rho=0.05 with any optimizer",
}


def hint_for(group: str, name: str) -> str | None:
    for known, replacement in _IN_PLACE_OF.get(group, {}).items():
        if name.removeprefix(_SCHEDULER_MODULE).lower() == known.lower():
            return f"For torch's {known}, use {replacement}."
    for known, replacement in _FROM_PAPERS.items():
        if group == "optimizer" and name.lower() == known.lower():
            return f"For {known}, use {replacement}."
    return None
