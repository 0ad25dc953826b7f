# Does more exploration noise keep NASTD3 from hovering over the pad? Needs `pip install 'gymnasium[box2d]'`.
# The stored runs of the first arm have exploration_std: 0.15. Add that to the arm to repeat them.
envs: [LunarLanderContinuous-v3]
seeds: [100, 101]
steps: 50000
eval_episodes: 50
baseline: defaults
arms:
  defaults: {algo: nastd3}
  more_noise: {algo: nastd3, hyperparams: {exploration_std: 0.4}}
