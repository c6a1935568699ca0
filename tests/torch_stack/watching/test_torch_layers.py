import copy
import pickle
import threading

import pytest
import torch
from torch import nn

from specguard import ValidationError, watch


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args, **kwargs):
        return self.function(*args, **kwargs)


class Legal(nn.Module):
    def forward(self, logits, legal):
        return logits.masked_fill(~legal, -torch.inf)


class Actor(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.legal, self.normalise = nn.Linear(3, 3), Legal(), nn.LogSoftmax(-1)

    def forward(self, x, legal):
        return self.normalise(self.legal(self.body(x), legal))


class Mover(nn.Linear):
    def forward(self, x):
        return super().forward(x.to(self.weight.device))


class Scale(nn.Module):
    def __init__(self):
        super().__init__()
        self.factor = nn.Parameter(torch.ones(3))

    def forward(self, x):
        return x * self.factor


def caught(network, *args, **kwargs):
    with pytest.raises(ValidationError) as error, watch(network):
        network(*args, **kwargs)
    return error.value.report.violations[0], str(error.value)


@pytest.mark.parametrize(("function", "value"), [(torch.log, -1.0), (torch.log, 0.0), (torch.exp, 1e9)])
def test_the_first_layer_with_a_non_finite_output_is_named(function, value):
    network = nn.Sequential(nn.Identity(), nn.Sequential(nn.Identity(), Apply(function)), nn.Linear(3, 1))
    x = torch.ones(2, 3)
    x[1, 2] = value
    fault, message = caught(network, x)
    assert (fault.code, fault.path, fault.index) == ("non_finite", ("1", "1"), (1, 2))
    assert "layer '1.1' (Apply) of Sequential" in message and "Its inputs were finite." in message


def test_it_says_whether_the_inputs_or_the_weights_were_at_fault():
    network = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3))
    message = caught(network, torch.full((1, 3), torch.nan))[1]
    assert "'0'" in message and "input held NaN" in message and "Its weights were finite." in message
    network[1].bias.data[0] = -torch.inf
    message = caught(network, torch.ones(1, 3))[1]
    assert "'1'" in message and "Its inputs were finite." in message and "bias held -inf" in message


def test_a_layer_that_works_in_place_is_not_excused_by_its_own_damage():
    assert "Its inputs were finite." in caught(Apply(torch.Tensor.sqrt_), -torch.ones(2))[1]


def test_nested_outputs_are_searched():
    network = Apply(lambda x: (x.argmax(), {"value": x / 0, "note": "text", "none": None}))
    assert "in output.1.value" in caught(network, x=torch.zeros(2, dtype=torch.bfloat16))[1]


def test_masked_logits_are_no_fault_until_a_whole_row_is_masked():
    actor, legal = Actor(), torch.tensor([[True, False, True]])
    with watch(actor):
        assert actor(torch.ones(1, 3), legal)[0, 1] == -torch.inf
    fault, message = caught(actor, torch.ones(1, 3), torch.zeros_like(legal))
    assert fault.path == ("normalise",) and "The first -inf came from layer 'legal'" in message


@pytest.mark.parametrize("training", [True, False])
def test_a_transformer_with_an_attention_mask_gives_the_same_bits_and_random_state(training):
    network = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2).train(training)
    x, mask = torch.randn(2, 5, 8), nn.Transformer.generate_square_subsequent_mask(5)

    def outcome():
        torch.manual_seed(0)
        with torch.set_grad_enabled(training):
            return network(x, mask=mask), torch.get_rng_state()

    plain = outcome()
    with watch(network):
        assert all(map(torch.equal, plain, outcome()))


def test_unusual_but_correct_layers_raise_no_alarm():
    packed = nn.utils.rnn.pack_sequence([torch.ones(2, 3), torch.ones(1, 3)])
    for network, x in (
        (nn.LSTM(3, 2), packed),
        (nn.LazyLinear(2), torch.ones(1, 3)),
        (nn.Linear(3, 2), torch.ones(0, 3)),
        (nn.Embedding(4, 2), torch.tensor([1])),
        (Apply(torch.fft.fft), torch.ones(4)),
        (Apply(lambda x: torch.distributions.Normal(x, 1)), torch.ones(4)),
        (Apply(torch.vmap(nn.Linear(3, 2))), torch.ones(4, 3)),
    ):
        with watch(network):
            assert network(x) is not None


@pytest.mark.parametrize("device", ["meta", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_a_layer_with_its_input_on_another_device_is_named_unless_it_moves_it(device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    for layer in (nn.Linear(3, 3), Scale()):
        fault, message = caught(nn.Sequential(nn.Tanh(), layer).to(device), torch.ones(1, 3))
        assert (fault.code, fault.path) == ("device", ("1",)) and "got input on cpu" in message
    hooked = nn.Linear(3, 3)
    hooked.register_forward_pre_hook(lambda _, args: args[0].to(device))
    for layer in (Mover(3, 3), hooked):
        network = nn.Sequential(layer, nn.Tanh()).to(device)
        with watch(network):
            assert network(torch.ones(1, 3)).device.type == device


def test_values_that_cannot_be_read_are_reported_as_not_checked(caplog):
    with watch(nn.Linear(3, 3, device="meta")) as network:
        network(torch.ones(3, device="meta"))
    assert "not checked" in caplog.text and "meta" in caplog.text


def test_other_errors_pass_through():
    with pytest.raises(RuntimeError, match="shapes"), watch(nn.Linear(3, 3)) as network:
        network(torch.ones(4))


def test_other_networks_and_copies_are_left_alone_and_nothing_remains():
    network, before, nan = nn.Linear(3, 3), nn.Module.__call__, torch.full((3,), torch.nan)
    with pytest.raises(ValidationError), watch(network):
        with watch(nn.Tanh()):
            assert copy.deepcopy(network)(nan).isnan().all()
            assert b"specguard" not in pickle.dumps(network)
        network(nan)
    assert nn.Module.__call__ is before
    assert network(nan).isnan().all()


def test_other_threads_are_watched_too():
    network, errors = nn.Tanh(), []

    def act():
        with pytest.raises(ValidationError) as error:
            network(torch.tensor(torch.nan))
        errors.append(error.value)

    with watch(network):
        thread = threading.Thread(target=act)
        thread.start()
        thread.join()
    assert len(errors) == 1


def test_a_compiled_network_is_judged_by_its_output():
    network = torch.compile(nn.Sequential(nn.Linear(3, 3), nn.Tanh()), backend="eager")
    with watch(network):
        assert network(torch.ones(3)).shape == (3,)
    assert caught(network, torch.full((3,), torch.nan))[0].code == "non_finite"


def test_anything_but_a_network_is_refused():
    with pytest.raises(TypeError, match="got the class Linear"):
        watch(nn.Linear)


def test_a_head_that_returns_a_distribution_is_judged_by_its_parameters():
    class Head(nn.Module):
        def forward(self, x):
            normal = torch.distributions.Normal(x, x.sqrt(), validate_args=False)
            return torch.distributions.Independent(normal, 1)

    class Masked(nn.Module):
        def forward(self, x):
            return torch.distributions.Categorical(logits=x.masked_fill(x > 0, -torch.inf))

    with watch(Masked()) as masked:
        masked(torch.tensor([1.0, -1.0]))
    with watch(Head()) as head:
        head(torch.ones(2))
        with pytest.raises(ValidationError, match=r"nan .*in output\.base_dist\.scale"):
            head(-torch.ones(2))
