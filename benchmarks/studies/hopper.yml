# Which trait of stock PPO under VecNormalize would help GaussPolicy on Hopper?
envs: [Hopper-v5]
seeds: [100, 101, 102]
steps: 300000
baseline: base
arms:
  base:
    algo: ppo
    tuned: false
    hyperparams:
      policy: sb3_gauss.GaussPolicy
      n_envs: 4
      n_steps: 512
      policy_kwargs: {std_init: 0.5, layer_norm: true, activation_fn: relu}
  no_layer_norm: {base: base, hyperparams: {policy_kwargs: {layer_norm: false, activation_fn: tanh}}}
  std_init_1: {base: base, hyperparams: {policy_kwargs: {std_init: 1.0}}}
  normalized_rewards: {base: base, hyperparams: {normalize: {norm_obs: false, norm_reward: true}}}
  all_three:
    base: normalized_rewards
    hyperparams: {policy_kwargs: {layer_norm: false, activation_fn: tanh, std_init: 1.0}}
  stock_vec_normalize: {algo: ppo, tuned: false, hyperparams: {n_envs: 4, n_steps: 512, normalize: true}}
