#!/usr/bin/env python3
"""Write a made-up scenario for `gpurota simulate`. The defaults give the files beside this script."""

import argparse
import math
import random
from pathlib import Path

DAY_S = 86400
# Account, share, part of the demand, and the sizes of its jobs with their odds.
TEAMS = [
    ("language/pretrain", 3, 0.40, {8: 3, 16: 2, 32: 1}),
    ("language/evals", 1, 0.10, {1: 9, 2: 1}),
    ("vision/video", 1, 0.30, {1: 2, 4: 3, 8: 3}),
    ("vision/robots", 1, 0.15, {1: 6, 2: 2, 4: 1}),
    ("students", 1, 0.05, {1: 1}),
]
PROGRAMS = {"language": 5, "vision": 4}


def make_jobs(dice: random.Random, gpu_seconds: float, days: int) -> list[tuple[int, str]]:
    """Each job's submission time, and the columns after it."""
    jobs = []
    for team, (account, _, part, sizes) in enumerate(TEAMS):
        left = part * gpu_seconds
        while left > 0:
            gpus = dice.choices(list(sizes), list(sizes.values()))[0]
            kind, window = "batch", dice.choice([0, 1800, 3600, 14400, 28800])
            duration = min(round(dice.lognormvariate(math.log(2400), 1.6)) + 1, days * DAY_S)
            if gpus == 1 and dice.random() < 0.1:
                kind, window, duration = "debug", 900, dice.randint(10, 900)
            costs = "20,10" if gpus == 1 else "60,300"
            user = f"u{3 * team + dice.randint(1, 3)}"
            columns = f"{account},{user},{kind},{gpus},{window},{duration},{costs}"
            jobs.append((dice.randrange(days * DAY_S), columns))
            left -= gpus * duration
    return sorted(jobs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--hosts", type=int, default=8, help="of 8 GPUs each; at least 4")
    parser.add_argument("--days", type=int, default=3)
    parser.add_argument("--load", type=float, default=1.3, help="demand over supply")
    args = parser.parse_args()
    jobs = make_jobs(random.Random(args.seed), args.load * args.hosts * 8 * args.days * DAY_S, args.days)
    shares = PROGRAMS | {account: share for account, share, _, _ in TEAMS}
    args.directory.mkdir(parents=True, exist_ok=True)
    (args.directory / "scenario.toml").write_text(
        f"hosts = {args.hosts}\ngpus_per_host = 8\n"
        f"duration_s = {args.days * DAY_S}\nwarmup_s = {DAY_S // 2}\n"
    )
    (args.directory / "budgets.toml").write_text(
        "\n".join(f'[accounts."{account}"]\nshare = {share}\n' for account, share in sorted(shares.items()))
    )
    (args.directory / "jobs.csv").write_text(
        "job,submit_s,account,user,class,gpus,min_runtime_s,duration_s,suspend_s,resume_s\n"
        + "".join(f"{number},{submit},{rest}\n" for number, (submit, rest) in enumerate(jobs, 1))
    )


if __name__ == "__main__":
    main()
