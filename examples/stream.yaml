name: stream
description: Memory bandwidth, by the triad a[i] = b[i] + s * c[i] on arrays that are larger than any cache.
parameters:
  threads: [1, 2]
  mib: 128    # each of the three arrays
build: ${CC:-cc} -O2 -pthread "$SOURCE_DIR/stream.c" -o stream
run: '"$BUILD_DIR/stream" "$threads" "$mib"'
resources: {cores: $threads, time: 2m}
repeat: 3
metrics:
  triad: {pattern: 'Triad:\s+(\S+)', unit: MB/s, better: higher}
