# For suite.py: the off-policy classes with their defaults and one update for each step of 8 environments.
# SB3's SAC gets each of our settings that it has.
seeds: 5
steps: 400000
arms:
  gauss_sac: {algo: gauss_sac, tuned: false, hyperparams: {n_envs: 8}}
  fixed_gamma: {base: gauss_sac, hyperparams: {gamma: 0.99}}
  mpo: {base: gauss_sac, algo: mpo}
  virel: {base: gauss_sac, algo: virel}
  gauss_td3: {base: gauss_sac, algo: gauss_td3}
  std3: {base: gauss_sac, algo: std3}
  d2td3: {base: gauss_sac, algo: d2td3}
  nastd3: {base: gauss_sac, algo: nastd3}
  stock_sac:
    algo: sac
    tuned: false
    hyperparams:
      {n_envs: 8, n_steps: 3, normalize: {norm_reward: false}, learning_rate: 1e-3, batch_size: 128, tau: 0.03,
       learning_starts: 8000, ent_coef: auto_0.1,
       policy_kwargs: {net_arch: {pi: [128, 128], qf: [256, 256]}, activation_fn: nn.SiLU}}
