"""What can befall a job at a given step. Bind all but the last argument, and pass it to ``in_process``."""

import os
import resource
import signal
import threading
import time

from sb3_gauss.zoo.jobs import checkpointer, watchdog
from tests.zoo import envs


def send(number, at, grace, step):
    if step == at:
        checkpointer.GRACE = grace
        os.kill(os.getpid(), number)


def lose_workers(at, step):
    """A signal to the whole group ends SubprocVecEnv's processes too, which shows as the end of their pipes."""
    if step == at:
        os.kill(os.getpid(), signal.SIGTERM)
        raise EOFError


def kill_soon(at, delay, step):
    if step == at:
        threading.Timer(delay, os.kill, (os.getpid(), signal.SIGKILL)).start()
    if step == at + 20:
        time.sleep(600)  # however slow the timer, the run must not end first


def fill_disk(at, size, step):
    if step == at:
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def kill_while_writing(at, size, step):
    """Die at byte ``size`` of the next checkpoint."""
    signal.signal(signal.SIGXFSZ, lambda *_: os.kill(os.getpid(), signal.SIGKILL))
    fill_disk(at, size, step)


def kill_at_next_best(at, step):
    """Make every later evaluation a better one, and die while its model is written."""
    if step == at:
        envs.Toy.bonus = property(lambda _: 100.0)
    kill_while_writing(at, 5000, step)


def fail(at, step):
    if step == at:
        raise RuntimeError("the motor is on fire")


def hang(at, step):
    """Wait in native code that signals do not interrupt, as a simulator's client may, while SIGTERM comes."""
    if step == at:
        watchdog.HUNG = 0
        threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGTERM)).start()
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        time.sleep(600)
