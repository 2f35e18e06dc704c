"""Modules as people write them, for test_modules_as_in_torch.py. Those on features map 6 to 6."""

import threading

import torch
from torch import nn
from torch.nn import functional


def around(*layers):
    """Return a network with these layers, of width 8, between its first and its last."""
    return nn.Sequential(nn.Linear(6, 8), nn.Tanh(), *layers, nn.Linear(8, 6))


# These modules are ordinary.


def normed():
    return around(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.GELU(), nn.LayerNorm(8))


def convolutional():
    return around(nn.Unflatten(1, (2, 4)), nn.Conv1d(2, 2, 3, padding=1), nn.GroupNorm(1, 2), nn.Flatten())


def weight_normed():
    return around(nn.utils.parametrizations.weight_norm(nn.Linear(8, 8)))


def tied():
    first, second = nn.Linear(8, 8), nn.Linear(8, 8)
    second.weight = first.weight
    return around(first, nn.Tanh(), second)


def with_a_forward_hook():
    layer = nn.Linear(8, 8)
    layer.register_forward_hook(lambda layer, inputs, outputs: outputs + inputs[0])
    return around(layer)


class HalvesItsInput(nn.Sequential):
    def __init__(self):
        super().__init__(*around())

    def forward(self, x):
        x /= 2
        return super().forward(x)


class CachesAMask(nn.Sequential):
    mask = None

    def __init__(self):
        super().__init__(*around())

    def forward(self, x):
        if self.mask is None:
            self.mask = torch.ones(6, 6).tril().to(x.dtype)
        return super().forward(x @ self.mask / 3)


class Biased(nn.Module):
    """Its attention has a mask of biases, as with ALiBi."""

    def __init__(self):
        super().__init__()
        self.up, self.head = nn.Linear(1, 8), nn.Linear(8, 6)
        self.block = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0, batch_first=True)

    def forward(self, x):
        places = torch.arange(6, dtype=x.dtype)
        return self.head(self.block(self.up(x[..., None]), -0.3 * (places[:, None] - places).abs())[:, 0])


class Experts(nn.Module):
    def __init__(self):
        super().__init__()
        self.bank = nn.Parameter(torch.randn(3, 8, 8) / 3)

    def forward(self, x):
        return (x @ self.bank.mT).tanh().mean(0)


def with_experts():
    return around(Experts())


_MADE_ONCE = []


def made_once():
    if not _MADE_ONCE:
        torch.manual_seed(5)
        _MADE_ONCE.append(around())
    return _MADE_ONCE[0]


# These would train wrongly if one copy of the module served all trials under vmap.


def pruned():
    net = around()
    net[0].weight.register_hook(lambda grad: grad * (torch.arange(6) % 2))
    return net


def hooked_after_accumulating():
    def halve(tensor):
        tensor.grad[0] /= 2

    net = around()
    net[0].weight.register_post_accumulate_grad_hook(halve)
    return net


def with_a_backward_hook():
    layer = nn.Linear(8, 8)
    layer.register_full_backward_hook(lambda layer, grads, _: (grads[0].clamp(-0.01, 0.01),))
    return around(layer)


class ClampsItsGradient(nn.Module):
    def forward(self, x):
        if x.requires_grad:
            x.register_hook(lambda grad: grad.clamp(-0.01, 0.01))
        return x


def hooked_inside():
    return around(ClampsItsGradient())


class HooksItsNode(nn.Linear):
    def forward(self, x):
        x = super().forward(x)
        if x.grad_fn:
            x.grad_fn.register_prehook(lambda grads: (grads[0].clamp(-0.01, 0.01),))
        return x


def hooked_on_a_node():
    return around(HooksItsNode(8, 8))


def sharing_storage():
    first, second = nn.Linear(8, 8), nn.Linear(8, 8)
    second.weight.data = first.weight.data.T
    return around(first, nn.Tanh(), second)


class InAList(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Parameter(torch.randn(8, 8) / 3), nn.Parameter(torch.randn(8, 8) / 3)
        self.in_order = [self.first, self.second]

    def forward(self, x):
        for matrix in self.in_order:
            x = (x @ matrix).tanh()
        return x


def weights_in_a_list():
    return around(InAList())


class Viewing(nn.Module):
    def __init__(self):
        super().__init__()
        self.matrices = nn.Parameter(torch.randn(2, 8, 8) / 3)
        self.second = self.matrices[1]

    def forward(self, x):
        return (x @ self.matrices[0]).tanh() + x * self.second.sum(0)


def view_of_a_weight():
    return around(Viewing())


class Fading(nn.Module):
    """It acts only after more steps than any rehearsal takes."""

    calls = 0

    def forward(self, x):
        self.calls += self.training
        return x * min(1, 12 / max(1, self.calls))


def counting():
    return around(Fading())


def counting_in_a_closure():
    calls = 0

    def fade(layer, inputs, outputs):
        nonlocal calls
        calls += layer.training
        return outputs * min(1, 12 / max(1, calls))

    net = around()
    net[1].register_forward_hook(fade)
    return net


class Locked(Fading):
    def __init__(self):
        super().__init__()
        self.lock = threading.Lock()


def unpicklable():
    return around(Locked())


class Forgetful(Fading):
    def __getstate__(self):
        return vars(self) | {"calls": 0}


def forgetful_when_pickled():
    return around(Forgetful())


class WithANumPyView(nn.Linear):
    def __init__(self):
        super().__init__(8, 8)
        self.array = self.weight.detach().numpy()

    def forward(self, x):
        return super().forward(x) / float(abs(self.array).max())


def with_a_numpy_view():
    return around(WithANumPyView())


class Adapted(nn.Linear):
    """In evaluation its adapter is folded into its weight."""

    def __init__(self):
        super().__init__(8, 8)
        self.weight.requires_grad_(False)
        self.down, self.up = nn.Parameter(torch.randn(2, 8) / 3), nn.Parameter(torch.zeros(8, 2))
        self.is_folded = False

    def train(self, mode=True):
        if self.is_folded == mode:
            self.weight.data += (-1 if mode else 1) * self.up.data @ self.down.data
            self.is_folded = not mode
        return super().train(mode)

    def forward(self, x):
        return super().forward(x) + (0 if self.is_folded else x @ self.down.T @ self.up.T)


def adapted():
    return around(Adapted())


class MaxNorm(nn.Linear):
    def forward(self, x):
        self.weight.data = self.weight.data.renorm(2, 0, 0.5)
        return super().forward(x)


def assigning_data():
    return around(MaxNorm(8, 8))


class Clamped(nn.Linear):
    """Its weights reach the limit only after more steps than any rehearsal takes."""

    def forward(self, x):
        self.weight.data.clamp_(-0.46, 0.46)
        return super().forward(x)


def clamping_data():
    return around(Clamped(8, 8))


class Centring(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("means", torch.zeros(1, 8))

    def forward(self, x):
        if self.training:
            self.means = torch.cat([self.means, x.detach().mean(0, keepdim=True)])
        return x - self.means.mean(0)


def growing_a_buffer():
    return around(Centring())


class Projecting(nn.Module):
    def __init__(self):
        super().__init__()
        self.matrix = torch.randn(8, 8) / 3

    def forward(self, x):
        return x @ self.matrix.to(x.dtype)


def random_attribute():
    return around(Projecting())


class ScaledByItsFirstBatch(nn.Linear):
    is_scaled = False

    def forward(self, x):
        if self.training and not self.is_scaled:
            with torch.no_grad():
                self.weight.div_(2 * super().forward(x).std())
            self.is_scaled = True
        return super().forward(x)


def initialized_by_data():
    return around(ScaledByItsFirstBatch(8, 8))


class Late(nn.Linear):
    calls = 0

    def forward(self, x):
        self.calls += self.training
        return x + super().forward(x) if self.calls > 8 and self.calls % 3 else x


def joining_late():
    return around(Late(8, 8))


def spectrally_normed():
    return around(nn.utils.spectral_norm(nn.Linear(8, 8)))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(1, 4, batch_first=True), nn.Linear(4, 6)

    def forward(self, x):
        return self.head(self.lstm(x[..., None])[0][:, -1])


def with_dropout():
    return around(nn.Dropout(0.3))


latest = None


def kept_in_a_global():
    global latest
    latest = around()
    return latest


def with_a_penalty(outputs, targets):
    return functional.cross_entropy(outputs, targets) + latest[0].weight.abs().mean()


# These are language models.


def padded(vocabulary_size):
    return nn.Sequential(nn.Embedding(vocabulary_size, 8, padding_idx=0), nn.Linear(8, vocabulary_size))


def scaled_by_frequency(vocabulary_size):
    table = nn.Embedding(vocabulary_size, 8, scale_grad_by_freq=True, max_norm=2.0)
    return nn.Sequential(table, nn.Linear(8, vocabulary_size))


def from_hugging_face(kind, vocabulary_size, **more):
    import transformers

    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.AutoConfig.for_model(kind, vocab_size=vocabulary_size, **sizes, **more)
    return transformers.AutoModelForCausalLM.from_config(config)


def llama(vocabulary_size):
    return from_hugging_face("llama", vocabulary_size, intermediate_size=16)


def gemma(vocabulary_size):
    return from_hugging_face(
        "gemma", vocabulary_size, intermediate_size=16, num_key_value_heads=1, head_dim=8
    )


def gpt2(vocabulary_size):
    return from_hugging_face("gpt2", vocabulary_size, bos_token_id=0, eos_token_id=0)


def mixtral(vocabulary_size):
    sizes = {"intermediate_size": 16, "num_key_value_heads": 1, "num_local_experts": 4}
    return from_hugging_face("mixtral", vocabulary_size, **sizes)
