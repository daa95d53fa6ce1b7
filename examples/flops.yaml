name: flops
description: One core's floating point, by a product of matrices that fit into its cache.
parameters:
  opt: [-O1, -O3]
build: ${CC:-cc} $opt "$SOURCE_DIR/flops.c" -o flops    # once for each opt
run: '"$BUILD_DIR/flops"'
resources: {time: 2m}
warmup: 1
repeat: 3
metrics:
  gflops: {pattern: 'Rate:\s+(\S+)', unit: Gflop/s, better: higher}
