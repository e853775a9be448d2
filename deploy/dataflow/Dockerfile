# One image is both the Flex Template's launcher and the worker. Build it from the repository's root.
ARG BEAM=2.79.0
FROM apache/beam_python3.11_sdk:${BEAM} AS beam
FROM gcr.io/dataflow-templates-base/python311-template-launcher-base AS launcher

FROM python:3.11-slim
ARG BEAM
# This image's own address, which the launcher names as the workers' image.
ARG IMAGE
# Without tensorflow the image is far smaller, but cannot run --normalize or --preprocess.
ARG EXTRAS=gcp,s3,tensorflow
COPY --from=beam /opt/apache/beam /opt/apache/beam
COPY --from=launcher /opt/google/dataflow/python_template_launcher /opt/google/dataflow/python_template_launcher

COPY setup.py pyproject.toml constraints.txt README.md /src/
COPY src /src/src
COPY pipeline /src/pipeline
COPY transforms /src/transforms
RUN pip install --no-cache-dir --constraint /src/constraints.txt "/src[${EXTRAS}]" "apache-beam==${BEAM}" && rm -r /src
COPY deploy/dataflow/launcher.py deploy/dataflow/parameters.py /template/

ENV FLEX_TEMPLATE_PYTHON_PY_FILE=/template/launcher.py EVENSHARD_WORKER_IMAGE=${IMAGE}
ENTRYPOINT ["/opt/apache/beam/boot"]
