"""The job scripts in jobs/, unchanged. Slurm is a real one of two nodes, which lives and dies in private namespaces."""

import os
import re
import shutil
import signal
import subprocess
import sys
import time

import digits
import launching
import psutil
import pytest

EPOCHS = 12
NODES = ("127.0.0.2", "127.0.0.3")
DAEMONS = os.pathsep.join([*os.get_exec_path(), "/usr/sbin"])
SLURM_CONF = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthType=auth/none
CredType=cred/none
AuthInfo=cred_expire=5
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
GresTypes=gpu
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
TmpFS={folder}/tmp-%n
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/%n.pid
NodeName=DEFAULT CPUs=32 RealMemory=8000 Gres=gpu:4
NodeName=one NodeHostname={nodes[0]} NodeAddr=127.0.0.1 Port=7001
NodeName=two NodeHostname={nodes[1]} NodeAddr=127.0.0.1 Port=7002
PartitionName=all Nodes=ALL Default=YES
"""


def environment():
    return os.environ | {"PYTHON": sys.executable, "OMP_NUM_THREADS": "1", "UCX_TLS": "sm,self"}


def wait_for(condition, *logs, seconds=140):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "\n".join(map(text_of, logs))
        time.sleep(0.05)


def text_of(path):
    return path.read_text() if path.exists() else ""


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    """Runs a Slurm command. The daemons are in a PID namespace, so all end with its first process."""
    if not all(shutil.which(name, path=DAEMONS) for name in ("slurmctld", "slurmd", "sbatch", "nsenter")):
        pytest.skip("Slurm's daemons are not installed")
    if os.getuid():
        pytest.skip("Slurm's daemons need root")
    launching.need_private_network()
    folder = tmp_path_factory.mktemp("slurm")
    (folder / "slurm.conf").write_text(SLURM_CONF.format(folder=folder, nodes=NODES))
    (folder / "gres.conf").write_text(f"Name=gpu File={folder}/gpu[0-3]\n")  # only for Slurm to count
    for name in ("one", "two"):
        (folder / f"tmp-{name}").mkdir()
    for number in range(4):
        (folder / f"gpu{number}").touch()
    env = {name: value for name, value in environment().items() if not name.startswith(("SLURM", "SBATCH"))}
    env |= {"SLURM_CONF": str(folder / "slurm.conf"), "PATH": DAEMONS, "SLURM_MPI_TYPE": "pmi2"}
    if launching.launcher_kind() == "openmpi":
        env |= {"SLURM_MPI_TYPE": "pmix", "OMPI_MCA_btl": "self,tcp", "OMPI_MCA_btl_tcp_if_include": "inside"}
    node = launching.TESTS / "site" / "made_up_node.sh"
    daemons = f"slurmctld -D & {node} {NODES[0]} slurmd -D -N one & {node} {NODES[1]} slurmd -D -N two & wait"
    unshare, *network = launching.PRIVATE_NETWORK
    command = [unshare, "--pid", "--kill-child", "--mount-proc", *network, "sh", "-c", daemons]
    with (folder / "daemons.log").open("w") as log:
        holder = subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def run(*words):
        inside = ["nsenter", f"--net=/proc/{holder.pid}/ns/net", *map(str, words)]
        return subprocess.run(inside, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=100)

    try:
        wait_for((folder / "controller.pid").exists, folder / "daemons.log", seconds=30)  # so the network is its own
        wait_for(
            lambda: run("sinfo", "-ho", "%t %D").stdout.split() == ["idle", "2"], folder / "daemons.log", seconds=60
        )
        yield run
    finally:
        holder.kill()
        holder.wait()


def test_sbatch_trains_stops_on_the_signal_and_is_requeued(slurm, tmp_path):
    log = tmp_path / "job.log"
    training = digits.command("train_ddp.py", digits.write_config(tmp_path, "hdf5"), tmp_path / "run", EPOCHS)
    fewer_ranks = "--ntasks-per-node=1"
    submitted = slurm("sbatch", "--parsable", fewer_ranks, f"--output={log}", digits.JOBS / "slurm.sbatch", *training)
    assert submitted.returncode == 0, submitted.stderr
    job = submitted.stdout.strip()

    def details():
        return slurm("scontrol", "show", "job", job).stdout

    wait_for(lambda: "starting at" in text_of(log) or "srun: error" in text_of(log), log)
    assert "srun: error" not in text_of(log), text_of(log)
    slurm("scancel", "--signal=USR1", job)  # to the step's tasks, as --signal sends it
    wait_for(lambda: "Restarts=1" in details(), log)
    wait_for(lambda: re.search("JobState=(COMPLETED|FAILED)", details()), log)
    assert "JobState=COMPLETED" in details() and "Restarts=1" in details(), text_of(log)
    assert "over 2 nodes" in text_of(log)
    epoch, step = stopped_at(text_of(log))
    resumed = (str((step + 1) % digits.STEPS * 64), str(epoch + (step + 1) // digits.STEPS))
    assert re.findall(r"starting at sample (\d+) of epoch (\d+)", text_of(log)) == [("0", "0"), resumed]
    assert f"epoch {EPOCHS - 1}: " in text_of(log) and digits.accuracies(text_of(log))[-1] > 0.95


def stopped_at(output):
    ((step, epoch),) = re.findall(r"stopped after step (\d+) of epoch (\d+)", output)
    return int(epoch), int(step)


def test_srun_without_an_mpi_plugin_is_refused(slurm):
    example = digits.JOBS.parent / "sample_lists" / "example.yaml"
    outcome = slurm("srun", "--nodes=2", "--mpi=none", sys.executable, "-m", "hpcreader", "run", example)
    assert outcome.returncode and not outcome.stdout
    ours, open_mpis = "2 processes were launched .* `--mpi=pmi2`", 'direct launched using "srun"'
    assert re.search(open_mpis if launching.launcher_kind() == "openmpi" else ours, outcome.stderr), outcome.stderr


def test_mpirun_trains_and_passes_the_signal_on(tmp_path):
    if launching.launcher_kind() == "other":
        pytest.skip("the launcher is not an mpirun")
    log = tmp_path / "job.log"
    training = digits.command("train_ddp.py", digits.write_config(tmp_path, "hdf5"), tmp_path / "run", 10_000)
    command, env = [digits.JOBS / "mpirun.sh", "2", *training], environment() | {"MPIRUN": launching.MPIEXEC}
    with log.open("w") as file:
        job = psutil.Popen(command, env=env, stdin=subprocess.DEVNULL, stdout=file, stderr=file)
    try:
        wait_for(lambda: "epoch 0: " in text_of(log), log)
        job.send_signal(signal.SIGUSR1)
        assert job.wait(60) == 0, text_of(log)
    finally:
        for process in [*job.children(recursive=True), job] if job.is_running() else []:
            process.kill()
    assert stopped_at(text_of(log))[0] >= 1 and '"ranks":2' in text_of(log)
    assert {path.name for path in (tmp_path / "run").iterdir()} == {"checkpoint.pt", "interrupted"}


def test_the_flux_script_is_valid_shell():
    assert subprocess.run(["bash", "-n", digits.JOBS / "flux.sh"]).returncode == 0
