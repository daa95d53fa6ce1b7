name: io
description: Writing a file through to storage, and reading it back past the page cache.
parameters:
  block_kib: [64, 1024]
  mib: 64
  folder: .    # the case's directory; --set folder=/scratch/me tests another file system
build: ${CC:-cc} -O2 "$SOURCE_DIR/io.c" -o io
run: '"$BUILD_DIR/io" "$folder" "$mib" "$block_kib"'
resources: {time: 5m}
repeat: 3
metrics:
  write: {pattern: 'Write:\s+(\S+)', unit: MB/s, better: higher}
  read: {pattern: 'Read:\s+(\S+)', unit: MB/s, better: higher}
