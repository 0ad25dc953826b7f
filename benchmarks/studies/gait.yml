# What do smoothness_coef and symmetry do to the return, and to the jitter and the asymmetry of the actions?
# The weights are first guesses, and were not tuned. Run it from the repository's root.
envs: [Walker2d-v5]
gym_packages: [benchmarks.gait]
seeds: 3
steps: 500000
metrics: [jitter, asymmetry]
baseline: plain
arms:
  plain:
    algo: gauss_ppo
    tuned: false
    hyperparams: {n_envs: 8, n_steps: 256, env_wrapper: benchmarks.gait.GaitMetrics}
  smoothness: {base: plain, hyperparams: {smoothness_coef: 0.1}}
  augment:
    base: plain
    hyperparams:
      symmetry: # the legs change places: their angles, their velocities and their torques
        observation: &observation {permutation: [0, 1, 5, 6, 7, 2, 3, 4, 8, 9, 10, 14, 15, 16, 11, 12, 13]}
        action: &action {permutation: [3, 4, 5, 0, 1, 2]}
  mirror_loss:
    base: plain
    hyperparams:
      symmetry: {observation: *observation, action: *action, augment: false, loss_coef: 1.0}
