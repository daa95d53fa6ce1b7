if test $n = 3; then touch /tmp/corehours-fixtures/blocked; until test -e /tmp/corehours-fixtures/proceed; do sleep 0.05; done; fi
echo "square=$((n * n + $(cat "$BUILD_DIR/offset")))"
