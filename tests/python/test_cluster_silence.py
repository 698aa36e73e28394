"""Processes of a cluster that freeze, restart or are killed. Nobody may wait or work for ever."""

import contextlib
import random
import re
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import launch
import pytest
from test_cluster import records, wait_until, write
from workloads import blobs

RUST_DEBUG = re.compile(r"[A-Z]\w+(\(| \{)|code: '|bug in DataFusion|Internal error")
ENDLESS = {
    "cross": "SELECT max(a.id + b.id + c.id) FROM 'in' a, 'in' b, 'in' c",
    "no match": "SELECT count(*) FROM 'in' a JOIN 'in' b ON a.id + b.id < 0",
    "one key": "SELECT count(*) FROM 'in' a JOIN 'in' b ON a.id / 1000000 = b.id / 1000000 AND a.id + b.id < 0",
}
IDS = 200_000


class Scene:
    """A cluster with one executor, and the ids below IDS in 16 files."""

    def __init__(self, cluster):
        self.cluster, self.scheduler, self.executor = cluster, cluster.processes[0], cluster.add_executor()
        self.clients = []

    def start(self, query, output="csv"):
        arguments = [self.cluster.binary, "sql", query, "--format", output, "--cluster", self.cluster.address]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        self.clients.append(subprocess.Popen(arguments, cwd=self.cluster.folder, encoding="latin-1", **pipes))
        return self.clients[-1]

    def start_endless(self, name="no match"):
        """Returns once the executor is deep in the join."""
        client = self.start(ENDLESS[name])
        wait_until(lambda: self.executor.finished_tasks() >= 16)
        wait_until(lambda: self.is_busy_with_one_task() or client.poll() is not None)
        assert client.poll() is None, client.stderr.read()
        return client

    def is_busy_with_one_task(self):
        finished = self.executor.finished_tasks()
        return not self.is_idle() and self.executor.finished_tasks() == finished

    def is_idle(self):
        ticks = self.executor.processor_ticks()
        time.sleep(0.5)
        return self.executor.processor_ticks() <= ticks + 1


@pytest.fixture(scope="module")
def scene(binary, tmp_path_factory):
    shared = tmp_path_factory.mktemp("silence")
    for shard in range(16):
        write(shared / f"in/{shard:02}", records(range(shard, IDS, 16)))

    @contextlib.contextmanager
    def staged(name):
        (shared / name).mkdir()
        (shared / name / "in").symlink_to(shared / "in")
        with launch.cluster(binary, shared / name, {}) as cluster:
            scene = Scene(cluster)
            try:
                yield scene
            finally:
                for client in scene.clients:
                    client.kill()
                    client.communicate()
        for process in cluster.processes:
            assert not RUST_DEBUG.search(process.log.read_text())

    return staged


def freeze(process):
    process.handle.send_signal(signal.SIGSTOP)


def answer(client):
    printed, said = client.communicate(timeout=120)
    assert client.returncode == 0, said
    return printed.split()[1:]


def complaint(client):
    _, said = client.communicate(timeout=120)
    assert client.returncode == 1 and not RUST_DEBUG.search(said), said
    return said


def an_executor_that_has_a_task(scene):
    scene.cluster.add_executor()
    freeze(scene.executor)
    assert answer(scene.start("SELECT count(*), sum(id) FROM 'in'")) == [f"{IDS},{sum(range(IDS))}"]


def an_executor_that_serves_a_shuffle(scene):
    """The other has done a part of the stage that reads the shuffle, which must not count twice."""
    other = scene.cluster.add_executor()
    groups = "SELECT id % 1000, count(*) AS n FROM 'in' GROUP BY 1"
    client = scene.start(f"SET datafusion.execution.target_partitions = 200; SELECT count(*), sum(n) FROM ({groups})")
    wait_until(lambda: other.log.read_text().count("stage 2") >= 2)
    freeze(scene.executor)
    printed, said = client.communicate(timeout=120)
    assert printed.split()[1:] == [f"1000,{IDS}"] and "started again" in said, said


def an_executor_that_holds_a_part_of_the_result(scene):
    """It also has a task, so the job cannot end before the loss is known."""
    client = scene.start("SELECT id FROM 'in' WHERE md5(repeat(id::text, 50)) <> ''")
    wait_until(lambda: scene.executor.finished_tasks() >= 2)
    freeze(scene.executor)
    scene.cluster.add_executor()
    assert sorted(map(int, answer(client))) == list(range(IDS))


def an_executor_that_serves_the_result(scene):
    for shard in range(32):
        write(scene.cluster.folder / f"wide/{shard}", records(range(100), text=blobs(b"x" * 10_000)))
    client = scene.start("SELECT * FROM 'wide'")
    # The client fetches no more than the pipe takes.
    assert client.stdout.read(1)
    freeze(scene.executor)
    assert "it has stopped answering" in complaint(client)


def an_executor_in_the_middle_of_a_result(scene):
    # One partition, which does not compress, and is larger than all that the client buffers.
    noise = random.Random(0).randbytes(1 << 20)
    write(scene.cluster.folder / "long", records(range(60), noise=blobs(noise)))
    client = scene.start("SELECT * FROM read_tfrecord('long', no_split => true)", "arrow")
    assert client.stdout.buffer.read(1)
    freeze(scene.executor)
    assert "it has stopped answering" in complaint(client)


def the_only_executor(scene):
    freeze(scene.executor)
    assert "has no executors" in complaint(scene.start("SELECT max(id) FROM 'in'"))


def the_scheduler(scene):
    client = scene.start_endless()
    freeze(scene.executor)
    freeze(scene.scheduler)
    assert "has stopped answering" in complaint(client)


def the_client(scene):
    freeze(scene.executor)
    witness = scene.cluster.add_executor()
    client = scene.start("SELECT max(id) FROM 'in'")
    wait_until(witness.finished_tasks)
    client.send_signal(signal.SIGSTOP)
    # The job cannot end before the frozen executor is given up.
    wait_until(lambda: "stage 2" in witness.log.read_text())
    client.send_signal(signal.SIGCONT)
    assert answer(client) == [str(IDS - 1)]


FREEZES = [
    an_executor_that_has_a_task,
    an_executor_that_serves_a_shuffle,
    an_executor_that_holds_a_part_of_the_result,
    an_executor_that_serves_the_result,
    an_executor_in_the_middle_of_a_result,
    the_only_executor,
    the_scheduler,
    the_client,
]


@pytest.fixture(scope="module")
def outcomes(scene):
    """Each waits out 15 seconds of silence, so all run at once."""

    def play(script):
        with scene(script.__name__) as staged:
            script(staged)

    with ThreadPoolExecutor(len(FREEZES)) as pool:
        yield {script: pool.submit(play, script) for script in FREEZES}


@pytest.mark.parametrize("frozen", FREEZES)
def test_a_frozen_process_leads_to_the_answer_or_an_error(frozen, outcomes):
    outcomes[frozen].result()


@pytest.mark.parametrize("join", ENDLESS)
def test_the_job_of_a_killed_client_stops_and_leaves_nothing(join, scene):
    with scene(join) as staged:
        staged.start_endless(join).kill()
        wait_until(staged.is_idle)
        wait_until(lambda: not list(staged.cluster.folder.glob("tfarrow-executor-*/*/*/*")))
        assert answer(staged.start("SELECT count(*) FROM 'in'")) == [str(IDS)]


def test_a_job_that_a_restarted_scheduler_has_forgotten_ends_everywhere(scene):
    with scene("restart") as staged:
        client = staged.start_endless()
        # Paused, the client does not notice the time without a scheduler.
        client.send_signal(signal.SIGSTOP)
        staged.scheduler.kill()
        staged.cluster.start("scheduler", "--port", str(staged.cluster.port))
        client.send_signal(signal.SIGCONT)
        assert "the job is lost" in complaint(client)
        wait_until(staged.is_idle)
        assert answer(staged.start("SELECT count(*) FROM 'in'")) == [str(IDS)]
