#!/bin/sh
# Runs a command that ends in tensieve-check and its options once on each core, each with a shard.
# Together they take one case in ONE_IN, which is all of them by default.
count=$(nproc)
seq 0 $((count - 1)) | xargs -P "$count" -I {} "$@" --shard "{}/$((count * ${ONE_IN:-1}))"
