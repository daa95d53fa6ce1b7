/* Memory bandwidth: the best of ten triads, which all threads do at once. Usage: stream THREADS MIB */
#define _POSIX_C_SOURCE 200809L
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

struct part { double *a, *b, *c; size_t length; pthread_t thread; };

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

/* Each thread touches its own pages first, which puts them near it. */
static void *fill(void *argument) {
    struct part *part = argument;
    if (!(part->a = malloc(3 * part->length * sizeof(double)))) perror("malloc"), exit(1);
    part->b = part->a + part->length;
    part->c = part->b + part->length;
    for (size_t i = 0; i < part->length; i++) part->a[i] = 0, part->b[i] = 1, part->c[i] = 2;
    return NULL;
}

static void *triad(void *argument) {
    struct part part = *(struct part *)argument;
    for (size_t i = 0; i < part.length; i++) part.a[i] = part.b[i] + 3 * part.c[i];
    return NULL;
}

static double together(struct part *parts, int threads, void *(*work)(void *)) {
    double began = now();
    for (int i = 0; i < threads; i++)
        if (pthread_create(&parts[i].thread, NULL, work, &parts[i])) fputs("cannot start a thread\n", stderr), exit(1);
    for (int i = 0; i < threads; i++) pthread_join(parts[i].thread, NULL);
    return now() - began;
}

int main(int count, char **words) {
    int threads = count == 3 ? atoi(words[1]) : 0, mib = count == 3 ? atoi(words[2]) : 0;
    if (threads < 1 || mib < 1) return fputs("usage: stream THREADS MIB\n", stderr), 2;
    size_t length = ((size_t)mib << 20) / sizeof(double) / threads;
    struct part *parts = calloc(threads, sizeof *parts);
    for (int i = 0; i < threads; i++) parts[i].length = length;
    together(parts, threads, fill);
    double best = 1e9;
    for (int round = 0; round < 10; round++) {
        double seconds = together(parts, threads, triad);
        if (seconds < best) best = seconds;
    }
    if (parts[threads - 1].a[length - 1] != 7) return fputs("wrong result\n", stderr), 1;
    printf("Triad: %.1f MB/s\n", 3.0 * sizeof(double) * length * threads / best / 1e6);
    return 0;
}
