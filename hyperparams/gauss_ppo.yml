default:
  policy: sb3_gauss.GaussPolicy
  n_timesteps: !!float 1e6
