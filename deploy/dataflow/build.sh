#!/usr/bin/env bash
# Builds and pushes the image, and writes the Flex Template that names it.
set -euo pipefail
if (($# != 2)); then
  echo "usage: $0 IMAGE gs://BUCKET/TEMPLATE.json" >&2
  exit 2
fi
image=$1 template=$2
cd "$(dirname "$0")/../.."

docker build --platform linux/amd64 --file deploy/dataflow/Dockerfile --build-arg "IMAGE=$image" --tag "$image" .
docker push "$image"
gcloud dataflow flex-template build "$template" --image "$image" --sdk-language PYTHON \
  --metadata-file deploy/dataflow/metadata.json
