"""One config, and what it means."""

import torch as th

PLAIN = """\
default:
  policy: MlpPolicy
  n_timesteps: 1000000
  learning_rate: 0.001
  batch_size: 100
  target_kl: null
  policy_kwargs: "dict(activation_fn=nn.ReLU, net_arch=[8])"
"""
EXPECTED = dict(policy="MlpPolicy", n_timesteps=1000000, learning_rate=0.001, batch_size=100, target_kl=None)
EXPECTED["policy_kwargs"] = dict(activation_fn=th.nn.ReLU, net_arch=[8])
KWARGS = '"dict(activation_fn=nn.ReLU, net_arch=[8])"'
