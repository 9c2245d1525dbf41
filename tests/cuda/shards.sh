#!/bin/sh
# Runs a command that ends in tensieve-check and its options once on each core, each with a shard.
count=$(nproc)
seq 0 $((count - 1)) | xargs -P "$count" -I {} "$@" --shard "{}/$count"
