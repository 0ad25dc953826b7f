# Does NASTD3 learn to walk sooner with more exploration noise?
# The stored runs of the first arm have exploration_std: 0.15. Add that to the arm to repeat them.
envs: [Walker2d-v5, HalfCheetah-v5]
seeds: [100, 101]
steps: 50000
baseline: defaults
arms:
  defaults: {algo: nastd3}
  more_noise: {algo: nastd3, hyperparams: {exploration_std: 0.4}}
