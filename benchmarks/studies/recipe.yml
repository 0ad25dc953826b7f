# SAC with its defaults, and without each of the four parts of the normalised critic.
envs: [HalfCheetah-v5, Walker2d-v5]
seeds: [100]
steps: 50000
baseline: sac
arms:
  sac: {algo: gauss_sac, hyperparams: {precision: auto}}
  layer_norm: {base: sac, hyperparams: {policy_kwargs: {norm: layer, weight_norm: true}}}
  scalar: {base: sac, hyperparams: {policy_kwargs: {n_atoms: null}}}
  no_weight_norm: {base: sac, hyperparams: {policy_kwargs: {weight_norm: false}}}
  # The atoms need some scale. With this one they span values from -500 to 500.
  fixed_scale: {base: sac, hyperparams: {normalize_rewards: false, reward_scale: 0.01}}
