name: squares
parameters: {n: [2, 3, 4]}
build: echo 100 >offset
run: |
  if test $n = 3; then touch /tmp/corehours-fixtures/blocked; until test -e /tmp/corehours-fixtures/proceed; do sleep 0.05; done; fi
  echo "square=$((n * n + $(cat "$BUILD_DIR/offset")))"
resources: {cores: 1, time: 10m}
warmup: 1
metrics:
  square: {pattern: 'square=(\S+)', unit: ops, better: higher, min: 1, max: 1000, pick: last}
