"""A Flink worker that first fetches each staged file through its TaskManager, as Beam's Docker images do."""

import runpy
import sys
from pathlib import Path

import grpc
from apache_beam.portability.api import (
    beam_artifact_api_pb2,
    beam_artifact_api_pb2_grpc,
    beam_provision_api_pb2,
    beam_provision_api_pb2_grpc,
)

given = dict(word.removeprefix("--").partition("=")[::2] for word in sys.argv[1:])
worker = [("worker_id", given["id"])]
with grpc.insecure_channel(given["provision_endpoint"]) as channel:
    request = beam_provision_api_pb2.GetProvisionInfoRequest()
    info = (
        beam_provision_api_pb2_grpc.ProvisionServiceStub(channel)
        .GetProvisionInfo(request, metadata=worker)
        .info
    )
with grpc.insecure_channel(info.artifact_endpoint.url) as channel:
    service = beam_artifact_api_pb2_grpc.ArtifactRetrievalServiceStub(channel)
    for artifact in info.dependencies:
        list(
            service.GetArtifact(beam_artifact_api_pb2.GetArtifactRequest(artifact=artifact), metadata=worker)
        )
runpy.run_path(str(Path(__file__).parents[2] / "deploy/flink/worker.py"), run_name="__main__")
