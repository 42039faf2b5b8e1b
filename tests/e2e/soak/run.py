"""One run: a half in which every part is killed, a half that spares the daemons, and then the verdict."""

import threading
import time
import traceback
from contextlib import suppress
from random import Random

from harness.judge import running_burn
from harness.support import PATIENCE, wait_until

from soak import endings, people
from soak.exclusion import breaches
from soak.faults import Faults
from soak.growth import Growth
from soak.leftovers import Leftovers
from soak.rig import HOSTS
from soak.workload import MEMORY, SHARED, Workload

OWNERS = 2
PROGRESS_GAP = 30


class Run:
    def __init__(self, rig, seed, kill_gap=3):
        """`kill_gap` is the most seconds between two kills."""
        self.kill_gap = kill_gap
        self.rig = rig
        self.seed = seed
        self.workload = Workload(rig, self._random("workload"))
        self.faults = Faults(rig, self._random("kills"))
        self.leftovers = Leftovers(rig)
        self.growth = Growth()
        self.problems = []
        self.stop = threading.Event()
        self.began = time.monotonic()
        self._threads = []

    def _random(self, name):
        return Random(f"{self.seed} {name}")

    def counts(self):
        return endings.tally(list(self.workload.jobs.values())) + self.rig.counts.copy()

    def suspensions(self):
        return sum(number for (section, _), number in self.counts().items() if section == "suspensions")

    def _repeat(self, name, deed, longest_gap):
        """On a thread of its own, with random numbers of its own."""

        def work(random):
            try:
                while not self.stop.wait(random.uniform(0, longest_gap)):
                    deed(random)
            except Exception:
                self.problems.append(f"{name}: {traceback.format_exc()}")

        self._threads.append(threading.Thread(target=work, args=[self._random(f"{name} deeds")], daemon=True))
        self._threads[-1].start()

    def _start_threads(self):
        rig, stop = self.rig, self.stop
        for owner in range(OWNERS):
            self._repeat(
                f"owner {owner}", lambda random: people.steer_a_job(rig, self.workload, random, stop), 2
            )
        self._repeat("operator", lambda random: people.operate(rig, random), 6)
        self._repeat("kills", lambda _: self.faults.kill_a_part(stop), self.kill_gap)
        self._repeat("partitions", lambda random: self.faults.cut_a_host_off(random, stop), 50)

    def _load_until(self, goal):
        done, progressed, told = self.suspensions(), time.monotonic(), time.monotonic()
        while done < goal and not self.problems:
            self.workload.tend(submitting=True)
            self.rig.check_daemons()
            self.leftovers.note_filters()
            if self.faults.spare_daemons:
                self.growth.sample(self.rig)
            else:
                self.leftovers.note_daemons()
            time.sleep(0.4)
            now = time.monotonic()
            if (latest := self.suspensions()) > done:
                done, progressed = latest, now
            assert now - progressed < PATIENCE, f"nothing has been suspended for {PATIENCE} s"
            if now - told > PROGRESS_GAP:
                print(f"{now - self.began:4.0f} s: {done} suspensions", flush=True)
                told = now

    def _finish_jobs(self):
        def finished():
            time.sleep(0.4)
            self.rig.check_daemons()
            self.leftovers.note_filters()
            return self.workload.tend(submitting=False) and not self.workload.unfinished()

        def told(*command):
            return self.rig.gpurota(*command).stdout

        def unfinished():
            return "".join(told("why", job.id) for job in self.workload.unfinished())

        wait_until(lambda: people.open_hosts(self.rig), lambda: f"every host to be ready:\n{told('hosts')}")
        wait_until(
            finished, lambda: f"the end of\n{told('queue')}{unfinished()}{told('hosts')}", 2 * PATIENCE
        )

    def _find_leftovers(self):
        # An agent notices that an idle driver helper has died when it next needs one.
        for host in HOSTS:
            job = running_burn(self.rig, "-w", host, steps=10**6, memory=MEMORY)
            self.rig.suspend(job)
            self.rig.cancel(job)
        # Images read ahead in vain, and what a killed agent leaves in the shared tier, wait for a timer.
        for host in HOSTS:
            self.rig.gpurota("images", "prune", env=self.rig.at(host))
        with suppress(AssertionError):
            wait_until(lambda: not self.leftovers.find(), "", timeout=30)
        return [f"{kind} left over: {one}" for kind, left in self.leftovers.find().items() for one in left]

    def _judge(self):
        fenced = endings.fenced_jobs(self.rig)
        self.rig.counts["besides", "jobs on a fenced host"] = len(fenced)
        self.rig.counts["besides", "BPF device filters seen"] = len(self.leftovers.filters)
        restores = sum(self.rig.daemon_log(host).count("it is being restored") for host in HOSTS)
        self.rig.counts["besides", "restores from an image"] = restores
        self.problems += endings.wrong_endings(self.workload, self.faults.struck | fenced)
        sharers = {job.id for job in self.workload.jobs.values() if job.kind == SHARED}
        self.problems += breaches([self.rig.record(host) for host in HOSTS], sharers)
        self.problems += self._find_leftovers() + self.growth.rises()

    def go(self, suspensions):
        """Whatever is wrong is then in `problems`."""
        try:
            self._start_threads()
            self._load_until(suspensions // 2)
            with self.rig.outage:
                self.faults.spare_daemons = True
            self._load_until(suspensions)
            self.stop.set()
            for thread in self._threads:
                thread.join()
            self._finish_jobs()
            self._judge()
        except Exception:
            self.problems.append(traceback.format_exc())
        finally:
            self.stop.set()
            # No daemon may be started behind the back of whoever clears up.
            with self.rig.outage:
                self.faults.spare_daemons = True
