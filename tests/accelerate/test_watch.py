"""A watch sees each change that a graph would miss, and tells a user's code from ours."""

import copy

import pytest
import torch as th
from torch import nn
from torch.nn.utils import prune

from sb3_gauss import SAC
from sb3_gauss.accelerate.optimizer import adam_groups
from sb3_gauss.accelerate.watch import Watch
from sb3_gauss.distributions import SquashedDistribution
from tests.algorithms.off_policy.support import make


def watch(model):
    adam_groups(model.actor.optimizer, model.device)
    return Watch([model._actor_objective, model._end_actor_step], [model.actor.optimizer], model._bookkeeping())


def first_layer(model):
    return model.actor.head.trunk[0]


class OwnReLU(nn.ReLU):
    pass


class OwnFamily(SquashedDistribution):
    pass


PLAIN = dict(
    argument=lambda m, _: setattr(m, "target_entropy", 3.0),
    scalar_of_equal_value=lambda m, _: setattr(m.critic, "scale", m.critic.scale.clone()),
    parameter_of_equal_value=lambda m, _: setattr(first_layer(m), "bias", nn.Parameter(first_layer(m).bias.clone())),
    memory=lambda m, _: setattr(first_layer(m).weight, "data", first_layer(m).weight.data.clone()),
    transposed=lambda m, _: setattr(m.actor.head.trunk[3].weight, "data", m.actor.head.trunk[3].weight.data.t()),
    frozen=lambda m, _: first_layer(m).bias.requires_grad_(False),
    layer=lambda m, _: m.actor.head.trunk.append(nn.Tanh()),
    attribute=lambda m, _: setattr(m.actor.head.trunk[1], "eps", 0.1),
    optimizer_state=lambda m, _: m.set_parameters(copy.deepcopy(m.get_parameters())),
    optimizer_option=lambda m, _: m.actor.optimizer.param_groups[0].update(eps=0.1),
)
FOREIGN = dict(
    hook=lambda m, _: first_layer(m).register_forward_hook(lambda *_: None),
    backward_hook=lambda m, _: first_layer(m).register_full_backward_hook(lambda *_: None),
    gradient_hook=lambda m, _: first_layer(m).bias.register_hook(lambda _: None),
    pruning=lambda m, _: prune.l1_unstructured(first_layer(m), "weight", 0.5),
    module=lambda m, _: m.actor.head.trunk.append(OwnReLU()),
    distribution=lambda m, _: setattr(m.actor.head, "family", OwnFamily(3)),
    method=lambda m, _: setattr(m, "_ent_coef", lambda: 0.0),
    method_of_a_module=lambda m, _: setattr(first_layer(m), "forward", lambda x: x),
    method_of_the_class=lambda _, patch: patch.setattr(SAC, "actor_loss", lambda *_: None),
    method_of_torch=lambda _, patch: patch.setattr(nn.SiLU, "forward", lambda _, x: x),
    decorated_method=lambda _, patch: patch.setattr(SAC, "actor_loss", th.no_grad()(lambda *_: None)),
    decorated_hook=lambda m, _: first_layer(m).register_forward_hook(th.no_grad()(lambda *_: None)),
    optimizer_hook=lambda m, _: m.actor.optimizer.register_step_pre_hook(lambda *_: None),
)


@pytest.mark.parametrize("name", [*PLAIN, *FOREIGN])
def test_a_change_is_seen_and_only_a_users_code_is_foreign(name, monkeypatch):
    model = make(SAC)
    first_layer(model).bias.register_hook(print).remove()  # which leaves an empty dict of hooks
    before = watch(model)
    assert before.is_plain and not before.has_changed()
    (PLAIN | FOREIGN)[name](model, monkeypatch)
    assert before.has_changed()
    assert watch(model).is_plain == (name in PLAIN)


def test_training_and_what_the_step_does_not_read_are_no_change():
    model = make(SAC).learn(18)
    before = watch(model)
    model.learn(9).policy.set_training_mode(False)
    model.gamma, model.own_counter, model.lr_schedule = 0.5, 1, lambda _: 0.1
    model.learn(2)
    assert not before.has_changed()


def test_a_subclass_is_foreign_only_if_the_step_runs_its_code():
    class Logging(SAC):
        def dump_logs(self):
            pass

    class Penalised(Logging):
        def after_actor_step(self, stats):
            pass

    assert watch(make(Logging)).is_plain and not watch(make(Penalised)).is_plain


def test_autocast_is_a_change():
    model = make(SAC)
    before = watch(model)
    with th.autocast("cpu"):
        assert before.has_changed() and not watch(model).is_plain
