# The normalised critic on tuning seeds: SAC, SAC without each of the four parts, and each other off-policy algorithm
# with all four. An arm spells out what is tuned, so that the study keeps its meaning when a default changes.
envs: [HalfCheetah-v5, Walker2d-v5]
seeds: [100]
steps: 50000
baseline: sac
arms:
  sac:
    algo: gauss_sac
    tuned: false
    hyperparams: &recipe
      precision: auto
      learning_starts: 2000
      batch_size: 128
      tau: 0.01
      n_steps: 1
      normalize_rewards: true
      policy_kwargs:
        net_arch: {pi: [128, 128], qf: [256, 256]}
        n_critics: 2
        norm: batch
        n_atoms: 51
        weight_norm: true
  sac_layer_norm: {base: sac, hyperparams: {policy_kwargs: {norm: layer}}}
  sac_scalar: {base: sac, hyperparams: {policy_kwargs: {n_atoms: null}}}
  sac_no_weight_norm: {base: sac, hyperparams: {policy_kwargs: {weight_norm: false}}}
  # The atoms need some scale: with this one they span values of +-500.
  sac_fixed_scale: {base: sac, hyperparams: {normalize_rewards: false, reward_scale: 0.01}}

  # These keep their constant learning rate. Those with policy_delay move their targets at every second update only.
  mpo: {algo: mpo, tuned: false, hyperparams: {<<: *recipe, n_steps: 3}}
  virel: {algo: virel, tuned: false, hyperparams: {<<: *recipe, n_steps: 3, tau: 0.02, residual_scale: 1.0}}
  std3: {algo: std3, tuned: false, hyperparams: {<<: *recipe, n_steps: 3, tau: 0.02, weight_std: 0.04}}
  d2td3: {algo: d2td3, tuned: false, hyperparams: {<<: *recipe, n_steps: 3, tau: 0.02, weight_std: 0.01}}
  nastd3: {algo: nastd3, tuned: false, hyperparams: {<<: *recipe, n_steps: 3, tau: 0.02}}
