# A study small enough to run in seconds:
#   sb3-gauss compare --study examples/study.yml --out runs/study
# For an answer that means something, raise steps to 100000, eval_every to 5000 and seeds to 5.
envs: [Pendulum-v1]
seeds: 3
steps: 512
eval_episodes: 2
eval_every: 256
baseline: stock
arms:
  stock:
    algo: ppo
    tuned: false # the constructor's defaults, not the Zoo's entry
    hyperparams: {n_steps: 256, n_epochs: 2, learning_rate: 1e-3, policy_kwargs: {net_arch: [16]}}
  normalized: {base: stock, hyperparams: {normalize: true}}
  gauss: {base: stock, hyperparams: {policy: sb3_gauss.GaussPolicy, policy_kwargs: {std_init: 0.3}}}
