# The five with their shipped MuJoCo entries, beside the Zoo's tuned SAC and TD3.
envs: [HalfCheetah-v5, Walker2d-v5]
seeds: 3
steps: 100000
baseline: sac
arms:
  sac: {algo: sac}
  td3: {algo: td3}
  mpo: {algo: mpo}
  virel: {algo: virel}
  std3: {algo: std3}
  d2td3: {algo: d2td3}
  nastd3: {algo: nastd3}
  unsmoothed: {base: std3, hyperparams: {weight_std: 0, target_policy_noise: 0.2}} # TD3 with our other defaults
