"""On a real cluster, in a network namespace of its own. EVENSHARD_FULL_FLINK=1 adds every other kind of build."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import cv2
import numpy as np
import pytest
import stores
import yaml
from elsewhere import contents, draw_photos

import evenshard
from evenshard.pipeline import cli, cluster
from evenshard.pipeline.beam_flags import pipeline_options

DEPLOY = Path(__file__).resolve().parents[2] / "deploy" / "flink"
PROGRAMS = Path(__file__).resolve().parents[1] / "programs"
full = pytest.mark.skipif(
    not os.environ.get("EVENSHARD_FULL_FLINK"), reason="slow: set EVENSHARD_FULL_FLINK=1"
)
pytestmark = pytest.mark.xdist_group("flink")
SPLIT = ["--split", "train=0.75,validation=0.25", "--shards", "6"]


@pytest.fixture(scope="module")
def jars():
    stores.need("java", "unshare", "nsenter", "ip")
    if subprocess.run(["unshare", "--net", "--map-root-user", "true"]).returncode:
        stores.lacking("network namespaces")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(DEPLOY)
        import jars

        if not jars.folder().is_dir():
            stores.lacking("Flink's jars")
        yield jars.folder()


@pytest.fixture(scope="module")
def flink(jars, tmp_path_factory):
    """The TaskManagers see neither the job server's staged files nor the client's temporary folder."""
    from standalone import Cluster

    folder = tmp_path_factory.mktemp("flink")
    hidden = [folder / "artifacts", folder / "client"]
    for path in hidden:
        path.mkdir()
    with Cluster(jars, folder, 1, 512, PROGRAMS / "fetching_worker.py", hidden).running() as running:
        running.variables = os.environ | {"TMPDIR": str(folder / "client")}
        yield running


def ask(flink, path):
    """Flink's REST API."""
    fetch = "import sys, urllib.request as u; sys.stdout.buffer.write(u.urlopen(sys.argv[1]).read())"
    url = f"http://localhost:{flink.rest_port}/{path}"
    return json.loads(subprocess.check_output(flink.inside([sys.executable, "-S", "-c", fetch, url])))


def results_of(flink, step):
    """How many results each TaskManager gave, in the newest job's stage of this name."""
    job = max(ask(flink, "jobs/overview")["jobs"], key=lambda each: each["start-time"])["jid"]
    (stage,) = (each for each in ask(flink, f"jobs/{job}")["vertices"] if step in each["name"])
    tasks = ask(flink, f"jobs/{job}/vertices/{stage['id']}")["subtasks"]
    return {task["taskmanager-id"]: task["metrics"]["write-records"] for task in tasks}


def start(flink, arguments, output):
    command = [sys.executable, "-m", "evenshard", *arguments, "--output", output, *flink.beam_args()]
    return subprocess.Popen(flink.inside(command), stderr=subprocess.PIPE, text=True, env=flink.variables)


def finish(build, status=0):
    errors = build.communicate(timeout=900)[1]
    assert build.returncode == status, errors[-5000:]
    return errors


def assert_as_local(arguments, output):
    local = output.parent / "local" / output.name  # the report has the name of its folder
    assert cli.run([*map(str, arguments), "--output", str(local)]) == 0
    assert contents(output) == contents(local)


def photos(tmp_path, shared=None):
    return ["images", "--input", draw_photos(tmp_path / "photos", 600, side=160), *SPLIT]


def groups(tmp_path, shared):
    return [*photos(tmp_path), "--group-by", "{group}.jpg"]


def tar(tmp_path, shared):
    return ["images", "--input", shutil.make_archive(tmp_path / "photos", "tar", photos(tmp_path)[2]), *SPLIT]


def channels(tmp_path, shared):
    for path in list(draw_photos(tmp_path / "photos", 60).rglob("*.jpg")):
        cv2.imwrite(
            str(path.with_name(f"{path.stem}_depth.png")), cv2.imread(str(path), 0).astype(np.uint16) * 200
        )
    return ["images", "--input", tmp_path / "photos", "--channels", "{id}.jpg", "{id}_depth.png", *SPLIT]


def boxes(tmp_path, shared):
    cells = shared / "bccd" / "BCCD"
    return ["images", "--input", cells / "JPEGImages", "--boxes", cells / "Annotations", "--shards", "4"]


def table(tmp_path, shared):
    return ["table", "--input", shared / "penguins" / "penguins.csv", "--label", "species", *SPLIT]


@full
@pytest.mark.parametrize("make", [photos, groups, tar, channels, boxes, table])
def test_flink_writes_the_files_of_a_local_build(flink, make, tmp_path, shared):
    arguments = make(tmp_path, shared)
    finish(start(flink, arguments, tmp_path / "ds"))
    assert_as_local(arguments, tmp_path / "ds")
    written = results_of(flink, "WriteShards/Write)")
    assert sorted(written) == ["taskmanager-1", "taskmanager-2"] and all(written.values())


@full
@pytest.mark.parametrize("way", ["pipeline", "map"])
def test_the_users_own_steps_give_the_shards_of_a_local_run(flink, way, tmp_path):
    program = [sys.executable, PROGRAMS / "own_steps.py", way, draw_photos(tmp_path / "photos", 60)]
    # A pipeline of the user's own keeps Beam's defaults, but for these, which the manual gives.
    flags = [
        "--experiments=disable_logging_submission_environment",
        "--no_save_main_session",
        "--environment_cache_millis=60000",
    ]
    command = flink.inside([*program, tmp_path / "ds", *flink.beam_args(), *flags * (way == "pipeline")])
    finish(subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=flink.variables))
    subprocess.run([*program, tmp_path / "local/ds"], check=True)
    assert contents(tmp_path / "ds") == contents(tmp_path / "local/ds")
    data = evenshard.open(tmp_path / "ds", ["train", "validation"])
    assert len(data) == 54 and data[0]["image"].shape == (64, 64, 4)


@full
def test_flink_normalizes_as_a_local_build_does(flink, tmp_path, shared):
    arguments = [*table(tmp_path, shared), "--normalize"]
    finish(start(flink, arguments, tmp_path / "ds"))
    assert cli.run([*map(str, arguments), "--output", str(tmp_path / "local")]) == 0
    found, local = (
        next(iter(evenshard.open(tmp_path / name, "train").batches(1000))) for name in ("ds", "local")
    )
    assert list(found["name"]) == list(local["name"]) and list(found["island"]) == list(local["island"])
    np.testing.assert_allclose(found["body_mass_g"], local["body_mass_g"], atol=1e-5)
    assert abs(found["body_mass_g"].mean()) < 1e-4 and abs(found["body_mass_g"].std() - 1) < 0.01
    assert (tmp_path / "ds" / "transform" / "transform_fn" / "saved_model.pb").exists()


@full
def test_a_workers_error_comes_back_as_its_message(flink, tmp_path):
    errors = finish(start(flink, ["images", "--input", tmp_path / "nothing"], tmp_path / "ds"), status=1)
    assert errors.splitlines()[-1].endswith("nothing matches it as a glob") and "Traceback" not in errors


@full
def test_these_workers_cannot_start_where_a_file_is_staged(flink, tmp_path):
    """So the other tests show that a build stages nothing."""
    staging = ["--extra_package", cluster.make_wheel(tmp_path)]
    finish(start(flink, [*photos(tmp_path), *staging], tmp_path / "ds"), status=1)
    assert "FileNotFoundException" in flink.log("taskmanager-1") + flink.log("taskmanager-2")


@full
def test_a_job_that_is_cancelled_is_no_success(flink, tmp_path):
    arguments = photos(tmp_path)
    evenshard.build(evenshard.Images(arguments[2]), tmp_path / "ds", quiet=True)
    old = contents(tmp_path / "ds", "train-")
    build = start(flink, [*arguments, "--overwrite"], tmp_path / "ds")
    while not (running := [job for job in ask(flink, "jobs")["jobs"] if job["status"] == "RUNNING"]):
        assert build.poll() is None, build.stderr.read()[-5000:]
        time.sleep(0.5)
    ask(flink, f"jobs/{running[0]['id']}/yarn-cancel")
    finish(build, status=1)
    assert contents(tmp_path / "ds", "train-") == old


def test_both_taskmanagers_work_and_the_loss_of_one_changes_no_byte(flink, tmp_path):
    """The last to use the cluster."""
    arguments, output = photos(tmp_path), tmp_path / "ds"
    build = start(flink, arguments, output)
    while not list(output.glob(".evenshard/ready/*/train-*")):
        assert build.poll() is None, build.stderr.read()[-5000:]
        time.sleep(0.02)
    flink.parts["taskmanager-2"].send_signal(signal.SIGSTOP)  # holds the job still while we look
    read = results_of(flink, "Inspect/{Spread, Read}")
    assert not (output / "manifest.json").exists()
    flink.kill("taskmanager-2")
    finish(build)
    assert sorted(read) == ["taskmanager-1", "taskmanager-2"] and all(read.values())
    assert "RUNNING to RESTARTING" in flink.log("jobmanager")
    assert_as_local(arguments, output)


@full
def test_one_command_starts_a_cluster_builds_and_leaves_nothing_running(jars, tmp_path):
    arguments, logs = photos(tmp_path), tmp_path / "logs"
    command = [sys.executable, DEPLOY / "run.py", "--heap=512", "--logs", logs, *arguments]
    subprocess.run([*command, "--output", tmp_path / "ds"], check=True, timeout=900)
    assert_as_local(arguments, tmp_path / "ds")
    assert str(logs) not in subprocess.check_output(["ps", "-eww", "-o", "args"], text=True)


@full
def test_flink_builds_from_a_bucket_to_a_bucket(jars, tmp_path):
    stores.need("weed")
    arguments, program = photos(tmp_path), PROGRAMS / "flink_on_s3.py"
    isolated = ["unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    command = [sys.executable, program, DEPLOY / "run.py", arguments[2], tmp_path / "ds", *SPLIT]
    subprocess.run([*isolated, *command], check=True, timeout=900)
    assert_as_local(arguments, tmp_path / "ds")


def test_flink_gets_defaults_that_the_user_can_change(tmp_path):
    options = pipeline_options(["--runner=FlinkRunner", "--number_of_execution_retries", "0"])
    cluster.prepare(options, str(tmp_path))
    found = options.get_all_options()
    assert (found["number_of_execution_retries"], found["execution_mode_for_batch"]) == (0, "BATCH_FORCED")


def test_a_wheel_that_other_machines_could_not_fetch_is_refused(tmp_path):
    def staged(*flags):
        options = pipeline_options(["--runner=FlinkRunner", "--flink_master=flink.example.com:8081", *flags])
        cluster.prepare(options, str(tmp_path))
        return options.get_all_options()["extra_packages"]

    with pytest.raises(evenshard.UsageError, match="--environment_config=IMAGE"):
        staged()
    assert not staged("--environment_type=DOCKER", "--environment_config=evenshard:1")
    assert staged("--artifacts_dir=/shared") and staged("--flink_master=localhost:8081")


def test_the_kubernetes_job_is_a_valid_call_of_the_cluster_beside_it():
    deployment, claim, _ = yaml.safe_load_all((DEPLOY / "kubernetes" / "cluster.yaml").read_text())
    pod = yaml.safe_load((DEPLOY / "kubernetes" / "build.yaml").read_text())["spec"]["template"]["spec"]
    found = pipeline_options(
        cli.make_parser().parse_known_args(pod["containers"][0]["args"])[1]
    ).get_all_options()
    spec = deployment["spec"]
    assert found["flink_master"] == f"{deployment['metadata']['name']}-rest:8081"
    slots = int(spec["flinkConfiguration"]["taskmanager.numberOfTaskSlots"])
    assert found["parallelism"] == slots * spec["taskManager"]["replicas"]
    assert pod["volumes"][0]["persistentVolumeClaim"]["claimName"] == claim["metadata"]["name"]
