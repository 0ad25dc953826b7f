# The Zoo's TD3 with those of our settings that stock SB3 also offers, on the task where off_policy.yml shows a lead.
envs: [Walker2d-v5]
seeds: 3
steps: 100000
arms:
  td3:
    algo: td3
    hyperparams:
      n_steps: 3
      normalize: {norm_obs: true, norm_reward: false}
      learning_starts: 2000
