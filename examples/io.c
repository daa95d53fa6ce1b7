/* File I/O: write a file and read it back, in blocks. Usage: io DIRECTORY MIB BLOCK_KIB */
#define _POSIX_C_SOURCE 200809L
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static void require(int is_done, const char *what) {
    if (!is_done) perror(what), exit(1);
}

int main(int count, char **words) {
    long size = count == 4 ? atol(words[3]) * 1024 : 0, blocks = size > 0 ? atol(words[2]) * 1048576 / size : 0;
    if (blocks < 1) return fputs("usage: io DIRECTORY MIB BLOCK_KIB\n", stderr), 2;
    char name[] = "io-XXXXXX", *block = malloc(size);
    require(block && chdir(words[1]) == 0, words[1]);
    int file = mkstemp(name);
    require(file >= 0 && unlink(name) == 0, words[1]);
    for (long i = 0; i < size; i++) block[i] = rand();  /* so that it cannot be compressed */

    double began = now();
    for (long i = 0; i < blocks; i++) require(write(file, block, size) == size, "write");
    require(fsync(file) == 0, "fsync");
    printf("Write: %.1f MB/s\n", size * blocks / (now() - began) / 1e6);

#ifdef POSIX_FADV_DONTNEED
    posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED);
#endif
    began = now();
    for (long i = 0; i < blocks; i++) require(pread(file, block, size, i * size) == size, "read");
    printf("Read: %.1f MB/s\n", size * blocks / (now() - began) / 1e6);
    return 0;
}
