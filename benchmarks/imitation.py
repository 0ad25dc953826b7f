"""The three figures of docs/imitation.md. Run it from the repository's root.

    python -m benchmarks.imitation walker TEACHER.zip
    python -m benchmarks.imitation sparse
    python -m benchmarks.imitation distill

Each writes its JSON to benchmarks/results/imitation/. All evaluations are of the deterministic policy.
"""

import argparse
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch as th
from sb3_contrib import RecurrentPPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

import examples.hover  # noqa: F401 (registers Hover-v0)
import sb3_gauss
from sb3_gauss import PPO, SAC, RecurrentGaussPolicy, VectorEnvAdapter
from sb3_gauss.compare.machine import machine
from sb3_gauss.imitation import Demonstrations, clone, distill
from sb3_gauss.storage.records import write_json

EVALUATION_SEED = 10_000  # added to the run's, so that no evaluation starts as a demonstration does


def episodes(model, env, seed):
    """Return the return and the length of one episode in each environment, from the same starts at every call."""
    env.seed(EVALUATION_SEED + 1000 * seed)
    return np.array(evaluate_policy(model, env, env.num_envs, return_episode_rewards=True))


class Curve(BaseCallback):
    """Calls ``score`` between an update and the next rollout, once ``every`` steps have passed, and at the end."""

    def __init__(self, score, every):
        super().__init__()
        self.score, self.every, self.steps, self.scores = score, every, [], []

    def _on_rollout_start(self):
        if not self.steps or self.model.num_timesteps >= self.steps[-1] + self.every:
            self._on_training_end()

    def _on_training_end(self):
        self.steps.append(self.model.num_timesteps)
        self.scores.append(round(float(self.score(self.model)), 3))

    def _on_step(self):
        return True


def walker(seed, args):
    """Clone 20 episodes of a trained policy into PPO with its defaults, and go on for 100,000 steps."""
    teacher, judge = sb3_gauss.load(args.teacher, device="cpu"), make_vec_env("Walker2d-v5", args.episodes)
    demonstrations = Demonstrations.record(make_vec_env("Walker2d-v5", 20), teacher, 20, seed=1000 * seed)
    model = PPO("MlpPolicy", make_vec_env("Walker2d-v5", 4), n_steps=512, seed=seed, device="cpu")
    errors = clone(model, demonstrations, progress_bar=False)
    curve = Curve(lambda model: episodes(model, judge, seed)[0].mean(), args.every)
    model.learn(100_000, curve)
    start, own = curve.scores[0], float(episodes(teacher, judge, seed)[0].mean())
    result = dict(teacher=own, clone=start, clone_to_teacher=start / own, lowest_to_start=min(curve.scores) / start)
    return dict(result, **errors, steps=curve.steps, returns=curve.scores)


def push(observation):
    """Push the car the way that it moves, which swings it up the hill."""
    return np.sign(observation[1:] + 1e-9)


def sparse(seed, args):
    """On MountainCarContinuous, only the goal is rewarded, and each action is penalised."""
    task, result = "MountainCarContinuous-v0", {}
    demonstrations, judge = Demonstrations.record(task, push, 20, seed=seed), make_vec_env(task, args.episodes)
    for arm in args.arms:
        options = dict(n_steps=10, learning_starts=1000, compile=False)
        options["policy_kwargs"] = dict(net_arch=[64, 64])
        shown = demonstrations if arm == "demonstrations" else None
        model = SAC("MlpPolicy", task, demonstrations=shown, seed=seed, device="cpu", **options)
        if arm == "cloned":
            clone(model, demonstrations, epochs=20, progress_bar=False)
        curve = Curve(lambda model: (episodes(model, judge, seed)[1] < 999).mean(), args.every)
        model.learn(args.steps, curve)
        goals = sum(episode["l"] < 999 for episode in model.ep_info_buffer)
        result[arm] = dict(steps=curve.steps, success=curve.scores, goals_in_training=goals)
        result[arm]["return"] = float(episodes(model, judge, seed)[0].mean())
    return result


def distillation(seed, args):
    """A teacher that knows the wind and the motors, and students that have only the noisy sensor."""

    def batch(size):
        return VectorEnvAdapter(gym.make_vec("Hover-v0", num_envs=size))

    def score(model):
        return float(episodes(model, batch(args.episodes), seed)[0].mean())

    settings = dict(n_steps=24, batch_size=384, n_epochs=5, learning_rate=1e-3, gamma=0.95, adaptive_kl=0.01)
    options = dict(action_scale=1.0, actor_keys=["privileged"], critic_keys=["privileged"])
    teacher = PPO("MultiInputPolicy", batch(64), **settings, policy_kwargs=options, seed=seed, device="cpu")
    result = dict(teacher=score(teacher.learn(200_000)))
    demonstrations = Demonstrations.record(batch(10), teacher, args.steps // 100, seed=seed)
    for kind in ("mlp", "lstm"):
        for method in ("cloned", "distilled"):
            env, options = batch(10), dict(action_scale=1.0, actor_keys=["sensor"])
            if kind == "mlp":
                student = PPO("MultiInputPolicy", env, policy_kwargs=options, seed=seed, device="cpu")
            else:
                env.action_space = gym.spaces.Box(-100, 100, (2,))  # RecurrentPPO takes only finite bounds
                options["lstm_hidden_size"] = 32
                student = RecurrentPPO(RecurrentGaussPolicy, env, policy_kwargs=options, seed=seed, device="cpu")
            if method == "cloned":  # from all steps, as the other student
                clone(student, demonstrations, held_out=0, progress_bar=False)
            else:
                distill(student, teacher, args.steps, progress_bar=False)
            result[f"{kind}_{method}"] = score(student)
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(dest="name", required=True)

    def command(name, run, **numbers):
        sub = commands.add_parser(name, help=run.__doc__)
        sub.set_defaults(run=run)
        sub.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
        sub.add_argument("--out", type=Path, default=Path(__file__).parent / "results" / "imitation" / f"{name}.json")
        for flag, default in numbers.items():
            sub.add_argument(f"--{flag}", type=int, default=default)
        return sub

    command("walker", walker, episodes=30, every=6144).add_argument("teacher", type=Path, help="an archive of ours")
    arms = ["alone", "demonstrations", "cloned"]
    command("sparse", sparse, episodes=50, every=1000, steps=4000).add_argument(
        "--arms", nargs="+", choices=arms, default=arms
    )
    command("distill", distillation, episodes=500, steps=10_000)
    args = parser.parse_args()
    th.set_num_threads(1)
    settings = {name: value for name, value in vars(args).items() if name in ("seeds", "episodes", "every", "steps")}
    record = {**settings, **machine()}
    for seed in args.seeds:
        start = time.process_time()
        record[f"seed_{seed}"] = args.run(seed, args) | dict(cpu_seconds=round(time.process_time() - start))
        print(seed, record[f"seed_{seed}"], flush=True)
        write_json(args.out, record)


if __name__ == "__main__":
    main()
