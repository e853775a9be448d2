"""All that can be checked without the service. Nothing here leaves the machine."""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import cloudpickle
import pytest
import stores
from elsewhere import draw_photos
from google.cloud import dataflow_v1beta3, storage

import evenshard
from evenshard.pipeline import cluster
from evenshard.pipeline.beam_flags import pipeline_options

DEPLOY = Path(__file__).resolve().parents[2] / "deploy" / "dataflow"
# What the service passes to a Flex Template's launcher, beside the user's parameters.
SERVICE = [
    "--runner=DataflowRunner",
    "--project=some-project",
    "--region=europe-west1",
    "--job_name=some-job",
    "--service_account_email=worker@example.com",
    "--staging_location=gs://data/staging",
    "--temp_location=gs://data/tmp",
    "--template_location=gs://data/job",
    '--labels={"goog-dataflow-provided-template-type":"flex"}',
]
DRY = ["--dry_run=True", "--no_auth", "--experiments=disable_logging_submission_environment"]


@pytest.fixture(scope="module")
def emulator(tmp_path_factory):
    stores.need("fake-gcs-server")
    with (
        stores.gcs_emulator(tmp_path_factory.mktemp("gcs")) as address,
        stores.only(STORAGE_EMULATOR_HOST=address),
    ):
        yield storage.Client().bucket("data")


@pytest.fixture
def deploy(monkeypatch):
    monkeypatch.syspath_prepend(DEPLOY)


@pytest.fixture
def launched(deploy, monkeypatch):
    """What the launcher asks `evenshard.build` for."""
    import launcher

    def launch(*parameters):
        calls = []
        monkeypatch.setattr(evenshard, "build", lambda *given, **named: calls.append((*given, named)))
        launcher.launch([*SERVICE, "--output=gs://data/ds", *(f"--{each}" for each in parameters)])
        return calls[0]

    return launch


def test_the_metadata_is_that_of_the_options_and_fits_its_schema(deploy):
    import parameters

    text = (DEPLOY / "metadata.json").read_text()
    assert json.loads(text) == parameters.metadata(), "run: python deploy/dataflow/parameters.py"
    found = dataflow_v1beta3.TemplateMetadata.from_json(text).parameters
    assert {each.name for each in found if not each.is_optional} == {"kind", "input", "output"}
    assert all(re.fullmatch(r"[a-z_]+", each.name) and each.label and each.help_text for each in found)
    assert not {each.name for each in found} & set(pipeline_options([]).get_all_options())


def test_parameters_become_options_and_the_services_flags_go_to_beam(launched):
    source, output, options = launched(
        "kind=images",
        'input=["train=gs://data/a,b", "test=gs://data/c"]',
        "labels_file=gs://data/labels.csv",
        "label_column=breed",
        "quick=true",
        "shuffle=false",
        "resize=",
        "label_map=>50K.=>50K",
    )
    inputs = {"train": "gs://data/a,b", "test": "gs://data/c"}
    assert source == evenshard.Images(inputs, labels="gs://data/labels.csv", label="breed", quick=True)
    assert (output, options) == (
        "gs://data/ds",
        {"beam_args": SERVICE, "shuffle": False, "label_map": [">50K.=>50K"]},
    )


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ("kind=sound input=gs://data/a", "one of images"),
        ("kind=table input=gs://data/a quick=true", "does not take quick"),
        ("kind=images input=gs://data/a quick=yes", "true or false"),
        ('kind=images input=["gs://data/a"', "no JSON list"),
    ],
)
def test_wrong_parameters_are_named(launched, parameters, message):
    with pytest.raises(evenshard.UsageError, match=message):
        launched(*parameters.split())


@pytest.fixture
def dry_run(emulator, deploy, monkeypatch):
    """The job that Beam would send."""
    import launcher
    from apache_beam.runners.dataflow.dataflow_runner import DataflowRunner

    results, run = [], DataflowRunner.run_pipeline
    monkeypatch.setattr(
        DataflowRunner, "run_pipeline", lambda *given: results.append(run(*given)) or results[0]
    )

    def job(*parameters):
        launcher.launch([*SERVICE, *DRY, "--input=gs://data/in", "--output=gs://data/ds", *parameters])
        assert not list(emulator.list_blobs())
        return results[0].job

    return job


@pytest.mark.parametrize("kind", ["images", "table", "arrays", "records"])
def test_the_graph_of_every_kind_is_small_and_brings_the_package(dry_run, kind):
    graph = dry_run(f"--kind={kind}", "--split=train=0.9,test=0.1").proto_pipeline
    assert graph.ByteSize() < 1_000_000
    assert any(step.unique_name.endswith("/Publish") for step in graph.components.transforms.values())
    (environment,) = graph.components.environments.values()
    staged = [each.role_payload for each in environment.dependencies]
    assert any(b"evenshard-" in name for name in staged) and not any(
        b"main_session" in name for name in staged
    )


@pytest.mark.parametrize("name", ["input", "output", "labels_file", "classes", "list", "boxes"])
def test_a_local_path_is_refused(dry_run, name):
    with pytest.raises(evenshard.UsageError, match="cannot reach /photos"):
        dry_run("--kind=images", f"--{name}=/photos")


def test_a_jobs_id_and_page_are_printed(capsys):
    from apache_beam.runners.dataflow.dataflow_runner import DataflowPipelineResult

    cluster.announce(
        DataflowPipelineResult(dataflow_v1beta3.Job(id="job-1"), None), pipeline_options(SERVICE)
    )
    assert "/dataflow/jobs/europe-west1/job-1?project=some-project" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("parameters", "wanted"),
    [
        ([], {"google-cloud-storage"}),
        (["--normalize=true"], {"google-cloud-storage", "tensorflow"}),
        (["--classes=s3://data/classes.txt"], {"google-cloud-storage", "boto3"}),
    ],
)
def test_the_wheel_asks_for_the_extras_that_the_job_needs(dry_run, monkeypatch, parameters, wanted):
    asked, make = set(), cluster.make_wheel

    def make_and_read(*given):
        with zipfile.ZipFile(wheel := make(*given)) as archive:
            text = archive.read(f"evenshard-{evenshard.__version__}.dist-info/METADATA").decode()
        asked.update(re.findall(r"^Requires-Dist: (\S+)==[\d.]+$", text, re.MULTILINE))
        return wheel

    monkeypatch.setattr(cluster, "make_wheel", make_and_read)
    dry_run("--kind=table", *parameters)
    assert asked & {"google-cloud-storage", "tensorflow", "boto3", "torch"} == wanted
    assert {"apache-beam[gcp]", "numpy"} <= asked


def test_the_graph_with_tensorflow_transform_is_taken_too(dry_run):
    steps = dry_run("--kind=table", "--normalize=true").proto_pipeline.components.transforms.values()
    assert any(step.unique_name.endswith("/Analyze") for step in steps)


def test_the_template_takes_a_function_from_a_bucket_and_sends_it_with_the_graph(dry_run, emulator):
    from apache_beam.internal import pickler
    from apache_beam.portability.api import beam_runner_api_pb2

    functions = emulator.client.create_bucket("functions")
    functions.blob("steps.py").upload_from_string(
        "def marked(record):\n    return record | {'mark': 'x-marks'}\n"
    )
    steps = dry_run(
        "--kind=images", "--map=gs://functions/steps.py:marked"
    ).proto_pipeline.components.transforms
    payloads = [step.spec.payload for step in steps.values() if step.spec.urn == "beam:transform:pardo:v1"]
    pickles = [beam_runner_api_pb2.ParDoPayload.FromString(payload).do_fn.payload for payload in payloads]
    assert any(b"x-marks" in cloudpickle.dumps(pickler.loads(each)) for each in pickles if each)


def test_a_pipeline_with_the_users_own_steps_is_taken(emulator, monkeypatch):
    import apache_beam as beam

    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "programs")
    from own_steps import add_steps

    flags = [flag for flag in SERVICE if "template" not in flag]
    pipeline = beam.Pipeline(
        options=pipeline_options([*flags, *DRY, "--sdk_container_image=example.com/e:1"])
    )
    add_steps(pipeline, "gs://data/in", "gs://data/ds")
    graph = pipeline.run().job.proto_pipeline
    names = [step.unique_name for step in graph.components.transforms.values()]
    assert "Map(with_brightness)" in names and any(name.endswith("/Publish") for name in names)
    assert graph.ByteSize() < 1_000_000 and not list(emulator.list_blobs())


def test_the_templates_workers_run_in_its_own_image(dry_run, monkeypatch):
    monkeypatch.setenv("EVENSHARD_WORKER_IMAGE", "example.com/evenshard:1")
    (environment,) = dry_run("--kind=images").proto_pipeline.components.environments.values()
    assert b"example.com/evenshard:1" in environment.payload and not environment.dependencies


def test_the_launcher_runs_as_a_program_from_the_images_two_files(emulator, tmp_path):
    for name in ("launcher.py", "parameters.py"):
        shutil.copy(DEPLOY / name, tmp_path)
    parameters = ["--kind=images", "--input=gs://data/in", "--output=gs://data/ds", "--quick=true"]
    command = [sys.executable, "launcher.py", *SERVICE, *DRY, *parameters]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0 and "was described" in done.stderr, done.stderr


def test_the_shipped_wheel_installs_builds_and_ships_itself_again(tmp_path):
    wheel = cluster.make_wheel(tmp_path)
    with zipfile.ZipFile(wheel) as archive:
        shipped = {name: archive.read(name) for name in archive.namelist()}
    assert re.search(
        rb"Requires-Dist: simplejpeg==\d", shipped[f"evenshard-{evenshard.__version__}.dist-info/METADATA"]
    )
    site = tmp_path / "site"
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-index", "--no-deps", "--no-compile"]
    subprocess.run([*pip, "--target", site, wheel], check=True)
    draw_photos(tmp_path / "photos", 6)
    program = (
        "import pathlib, evenshard.pipeline.cluster, evenshard.errors, evenshard.transforms\n"
        "evenshard.build(evenshard.Images('photos'), 'ds', quiet=True)\n"
        "evenshard.pipeline.cluster.make_wheel(pathlib.Path('site'))\n"
        "print(evenshard.errors.__file__, evenshard.transforms.__file__, len(evenshard.open('ds', 'train')))"
    )
    variables = os.environ | {"PYTHONPATH": str(site)}
    *places, count = subprocess.check_output(
        [sys.executable, "-c", program], cwd=tmp_path, env=variables, text=True
    ).split()
    assert count == "6" and all(place.startswith(str(site)) for place in places)
    with zipfile.ZipFile(site / wheel.name) as archive:
        assert {name: archive.read(name) for name in archive.namelist()} == shipped


@pytest.mark.parametrize("script", ["build.sh", "run.sh"])
def test_the_scripts_hand_their_words_on_whole(script, tmp_path):
    for name in ("docker", "gcloud"):  # stand-ins that note how they were called
        (tmp_path / name).write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
        (tmp_path / name).chmod(0o755)
    given = {
        "build.sh": ["image:1", "gs://b/t.json"],
        "run.sh": ["gs://b/t.json", "eu", "split=a=1,b=1", "--x=1", "input=a b"],
    }
    variables = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    words = subprocess.check_output([DEPLOY / script, *given[script]], env=variables, text=True).split("\n")
    if script == "run.sh":
        _, separator, parameters = words[words.index("--parameters") + 1].split("^")
        assert parameters.split(separator) == ["split=a=1,b=1", "input=a b"] and "--x=1" in words
    else:
        copied = re.findall(r"^COPY ([^-].*) \S+$", (DEPLOY / "Dockerfile").read_text(), re.MULTILINE)
        named = [words[words.index(flag) + 1] for flag in ("--file", "--metadata-file")]
        assert all((DEPLOY.parents[1] / path).exists() for path in [*named, *" ".join(copied).split()])
