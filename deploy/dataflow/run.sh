#!/usr/bin/env bash
# Starts a job from the Flex Template. Words that start with -- go to gcloud, as --flag=value.
set -euo pipefail
if (($# < 3)); then
  echo "usage: $0 gs://BUCKET/TEMPLATE.json REGION kind=images input=gs://... output=gs://... [NAME=VALUE]..." >&2
  exit 2
fi
template=$1 region=$2
shift 2

# gcloud would cut at commas, which values such as train=0.9,test=0.1 hold: name another separator.
separator=$'\x1f' parameters="" flags=()
for word in "$@"; do
  if [[ $word == --* ]]; then flags+=("$word"); else parameters+="${parameters:+$separator}$word"; fi
done
gcloud dataflow flex-template run "evenshard-$(date +%Y%m%d-%H%M%S)" --template-file-gcs-location "$template" \
  --region "$region" --parameters "^$separator^$parameters" ${flags[@]+"${flags[@]}"}
