# `make demo`: our SAC and SB3's learn to walk on four legs, each with one update for each step of 8 environments.
# Ours has its defaults. SB3's gets VecNormalize, and each of our settings that it has.
envs: [Ant-v5]
seeds: 1
steps: 128000
eval_episodes: 5
baseline: stock_sac
arms:
  stock_sac:
    algo: sac
    tuned: false
    hyperparams:
      {n_envs: 8, n_steps: 3, normalize: {norm_reward: false}, learning_rate: 1e-3, batch_size: 128, tau: 0.03,
       learning_starts: 8000, ent_coef: auto_0.1, target_entropy: -4,
       policy_kwargs: {net_arch: {pi: [128, 128], qf: [256, 256]}, activation_fn: nn.SiLU}}
  gauss_sac: {algo: gauss_sac, tuned: false, hyperparams: {n_envs: 8}}
