#!/bin/sh
# Prints the example's manifests: deploy/kubernetes/generate.sh > deploy/kubernetes/carts.yaml
set -eu
cd "$(dirname "$0")/../.."
exec "${FLOW:-flow}" generate sidecar/local/templates/demo/blueprint.conf \
  --conf deploy/kubernetes/production.conf \
  --image router=cart-router:dev \
  --image invoicer=invoicer:dev \
  --sidecar-image streamlet-sidecar:dev
