/* Floating point: multiply two small matrices again and again for half a second. */
#define _POSIX_C_SOURCE 200809L
#include <stdio.h>
#include <time.h>

enum { N = 64 };
static double a[N][N], b[N][N], c[N][N];

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

int main(void) {
    for (int i = 0; i < N; i++)
        for (int j = 0; j < N; j++) a[i][j] = i, b[i][j] = j;
    double began = now(), seconds, rounds = 0;
    do {
        for (int i = 0; i < N; i++)
            for (int k = 0; k < N; k++)
                for (int j = 0; j < N; j++) c[i][j] += a[i][k] * b[k][j];
        rounds++;
    } while ((seconds = now() - began) < 0.5);
    for (int i = 0; i < N; i++)
        for (int j = 0; j < N; j++)
            if (c[i][j] != rounds * N * i * j) return fputs("wrong result\n", stderr), 1;
    printf("Rate: %.3f Gflop/s\n", 2.0 * N * N * N * rounds / seconds / 1e9);
    return 0;
}
