# Short runs on tuning seeds, from which the off-policy defaults are chosen. An arm spells out what is tuned, so that
# the study keeps its meaning when a default changes.
envs: [HalfCheetah-v5, Walker2d-v5]
seeds: [100]
steps: 25000
baseline: td3
arms:
  td3: # our loop as TD3, with LayerNorm and observation normalisation
    algo: std3
    tuned: false
    hyperparams: {learning_starts: 2000, n_steps: 1, tau: 0.005, weight_std: 0, target_policy_noise: 0.2}
  td3_n3: {base: td3, hyperparams: {n_steps: 3}}
  virel:
    algo: virel
    tuned: false
    hyperparams: {learning_starts: 2000, n_steps: 1, tau: 0.005, residual_scale: 0.012}
  virel_n3: {base: virel, hyperparams: {n_steps: 3}}
  virel_n3_warm: {base: virel_n3, hyperparams: {residual_scale: 0.05}}
  virel_constant:
    algo: virel
    tuned: false
    hyperparams: {learning_starts: 2000, n_steps: 3, tau: 0.005, temperature: 0.1}
  virel_constant_warm: {base: virel_constant, hyperparams: {temperature: 0.4}}
  mpo:
    algo: mpo
    tuned: false
    hyperparams:
      learning_starts: 2000
      n_steps: 3
      tau: 0.005
      n_action_samples: 10
      target_kl_std: 1.0e-5
      dual_learning_rate: 0.01
  mpo_fast_duals: {base: mpo, hyperparams: {target_kl_std: 1.0e-4, dual_learning_rate: 0.05}}
  std3_n3:
    algo: std3
    tuned: false
    hyperparams: {learning_starts: 2000, n_steps: 3, tau: 0.005, weight_std: 0.04}
  d2td3_n3:
    algo: d2td3
    tuned: false
    hyperparams: {learning_starts: 2000, n_steps: 3, tau: 0.005, weight_std: 0.01}
  nastd3_n3:
    algo: nastd3
    tuned: false
    hyperparams: {learning_starts: 2000, n_steps: 3, tau: 0.005}
