"""The fixed tensors of the squashed family."""

import pickle

import torch as th

from sb3_gauss.distributions import SquashedDistribution


def test_a_pickled_family_that_has_only_its_cut_keeps_it():
    family = SquashedDistribution(1)
    del family.constants
    family._cut = th.tensor([2.0])
    distribution = pickle.loads(pickle.dumps(family)).with_params(th.zeros(2, 1), th.ones(1))
    th.testing.assert_close(distribution.sample(th.tensor([[1.9], [2.1]])), th.tensor([[1.9], [th.inf]]).tanh())
    assert distribution.entropy().isfinite().all()
