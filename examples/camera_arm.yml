# Fine-tuning of a converted checkpoint. The policy's options and the other hyperparameters come from its archive.
CameraArm-v0:
  policy: sb3_gauss.GaussPolicy
  n_timesteps: 20000
  learning_rate: 1e-4
  normalize: {norm_obs: false, norm_reward: true}  # the policy now normalises its own observations
