name: acceptance
benchmarks:
  stream: {definition: stream.yaml, parameters: {threads: 1}}
  flops: {definition: flops.yaml}
