"""Measures the memory of deep models, and what recomputing and accumulating save."""

from measure import MNIST1D, OPTRUN, print_table, run

DEEP_GPT = ("workload=language", "model.layers=12", "model.width=128", "model.heads=4", "data.context=128")
DEEP_MLP = ("data=blobs", f"model.hidden={[256] * 144}".replace(" ", ""))
DEEP_CNN = (*MNIST1D, "model=cnn", "model.stride=1", f"model.channels={[32] * 16}".replace(" ", ""))
MEMORY_CASES = (
    ("GPT, 12 layers of 128, context 128", DEEP_GPT, 64),
    ("MLP, 144 layers of 256", DEEP_MLP, 3600),
    ("CNN, 16 layers of 32", DEEP_CNN, 1800),
)


def deep_models():
    def row(name, task, batch):
        command = (*OPTRUN, *task, "train.steps=8", "train.eval_examples=16", f"train.batch_size={batch}")
        in_eighths = (f"train.batch_size={batch // 8}", "train.accumulate=8")
        in_torch = [("train.compile=false", *way) for way in ((), ("train.recompute=true",), in_eighths)]
        plain, *saving = (run(*command, *way, sampling=0.02) for way in (*in_torch, ()))
        shares = [
            f"{cost.megabytes / plain.megabytes:.0%}, in {cost.seconds / plain.seconds:.2f}× the time"
            for cost in saving
        ]
        return [name, str(batch), f"{plain.megabytes:,.0f} MB", *shares]

    header = "Model | Batch | In torch | Recomputing | Accumulating 8 | Default settings"
    print_table(header, (row(*case) for case in MEMORY_CASES))
