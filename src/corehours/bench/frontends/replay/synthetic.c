/* The synthetic job of a replay. Each rank runs the kernels of KERNEL_FILE in order.
 *
 *   synthetic KERNEL_FILE RANK_COUNT START_TIME [RANK]
 *
 * Without RANK, the program forks the ranks itself or, if compiled with -DUSE_MPI, gets its rank from MPI. A launcher
 * may start more than RANK_COUNT processes; the others exit. A kernel is a line with a name and three numbers. Counts
 * and bytes are those of the whole job, and are divided among the ranks, except that all take part in MPI operations.
 *
 *   hold END CPU_TIME 0      until END seconds after START_TIME; the job has then used CPU_TIME seconds in total
 *   cpu FLOPS 0 0
 *   memory 0 BYTES IS_TOTAL  keep this much resident from now on; with IS_TOTAL, including the program itself
 *   read COUNT BYTES MMAP
 *   write COUNT BYTES FILES
 *   mkdir COUNT 0 0
 *   mpi-collective COUNT BYTES 0
 *   mpi-pairwise COUNT BYTES 0
 *
 * Each rank appends one line for each kernel to scratch/rank-RANK.csv; see `record_counters`. Data files are unlinked
 * as soon as they are open, so that not even SIGKILL leaves them behind.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>
#ifdef USE_MPI
#include <mpi.h>
#endif

#define MIB (1LL << 20)
#define MAX_TRANSFER_BYTES (4 * MIB) /* a larger operation takes several system calls */
#define INPUT_FILE_BYTES (16 * MIB)  /* a rank reads its file repeatedly, and evicts it from the cache each time */
#define OUTPUT_FILE_BYTES (256 * MIB) /* a rank starts a new file at this size, which bounds the disk space */
#define HOLD_INTERVAL 0.05
#define MIN(a, b) ((a) < (b) ? (a) : (b))

typedef struct {
    char name[16];
    double count, bytes, option;
} Kernel;

static int rank, rank_count;
static double start_time;
static char host[256], *transfer_buffer;
static FILE *counter_file;
static int input_descriptor = -1;
static long long input_size, initial_resident_bytes;
static volatile double sink; /* keeps the compiler from removing a computation */

static void require(int condition, const char *action) {
    if (condition) return;
    fprintf(stderr, "rank %d: cannot %s: %s\n", rank, action, strerror(errno));
    exit(1);
}

static double read_clock(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static double get_time(void) { return read_clock(CLOCK_REALTIME); }
static double get_cpu_time(void) { return read_clock(CLOCK_PROCESS_CPUTIME_ID); }

/* Return part number `index` of `total`, of `part_count` whole parts that differ by at most 1. */
static long long divide(long long total, long long index, long long part_count) {
    return total / part_count + (index < total % part_count);
}

static long long get_resident_bytes(void) {
    long long page_count = -1;
    FILE *file = fopen("/proc/self/statm", "r");
    if (file && fscanf(file, "%*s %lld", &page_count) != 1) page_count = -1;
    if (file) fclose(file);
    return page_count < 0 ? -1 : page_count * sysconf(_SC_PAGESIZE);
}

/* Write rank, host, start, end, kernel, count, bytes, CPU time since the previous line, and resident bytes. */
static void record_counters(const char *name, double start, long long count, long long bytes) {
    static double previous_cpu_time;
    double end = get_time(), cpu_time = get_cpu_time();
    long long resident_bytes = get_resident_bytes();
    fprintf(counter_file, "%d,%s,%.6f,%.6f,%s,%lld,%lld,%.6f,", rank, host, start, end, name, count, bytes,
            cpu_time - previous_cpu_time);
    if (resident_bytes >= 0) fprintf(counter_file, "%lld", resident_bytes);
    fputc('\n', counter_file);
    previous_cpu_time = cpu_time;
}

static void compute_flops(long long flop_count) {
    double value = sink;
    for (long long index = 0; index < flop_count; index += 2) value = value * 0.999999 + 0.000001;
    sink = value;
}

/* Wait until `end`, and compute so that the CPU time of the process rises evenly to `final_cpu_time`. */
static void hold_core(double end, double final_cpu_time) {
    for (double now = get_time(); now < end; now = get_time()) {
        double interval = MIN(HOLD_INTERVAL, end - now), cpu_time = get_cpu_time();
        double target_cpu_time = cpu_time + (final_cpu_time - cpu_time) * interval / (end - now);
        while (get_cpu_time() < target_cpu_time && get_time() < now + interval) compute_flops(20000);
        double idle_time = now + interval - get_time();
        if (idle_time > 0) nanosleep(&(struct timespec){0, idle_time * 1e9}, NULL);
    }
}

/* Grow or shrink the resident block to `size` bytes. `realloc` remaps a large block without copying it. */
static void resize_memory(long long size) {
    static volatile char *block;
    static long long block_size;
    long page_size = sysconf(_SC_PAGESIZE);
    if (size < 0) size = 0;
    block = realloc((void *)block, size + 1);
    require(block != NULL, "allocate memory");
    for (long long offset = block_size; offset < size; offset += page_size) block[offset] = 1;
    block_size = size;
}

static int create_scratch_file(void) {
    char path[] = "scratch/data-XXXXXX";
    int descriptor = mkstemp(path);
    require(descriptor >= 0 && unlink(path) == 0, "create a scratch file");
    return descriptor;
}

static void write_bytes(int descriptor, long long size) {
    while (size > 0) {
        ssize_t written_size = write(descriptor, transfer_buffer, MIN(size, MAX_TRANSFER_BYTES));
        require(written_size > 0, "write a scratch file");
        size -= written_size;
    }
}

static void close_output_file(int descriptor) {
    require(fsync(descriptor) == 0 && close(descriptor) == 0, "flush a scratch file");
}

static void write_files(long long count, long long bytes, long long file_count) {
    long long writes_per_file = (count + file_count - 1) / file_count, file_size = 0;
    int descriptor = -1;
    for (long long index = 0; index < count; index++) {
        long long remaining_size = divide(bytes, index, count);
        int is_new_file = index % writes_per_file == 0;
        do {
            if (is_new_file || file_size >= OUTPUT_FILE_BYTES) {
                if (descriptor >= 0) close_output_file(descriptor);
                descriptor = create_scratch_file();
                file_size = is_new_file = 0;
            }
            long long size = MIN(remaining_size, MAX_TRANSFER_BYTES);
            write_bytes(descriptor, size);
            file_size += size;
            remaining_size -= size;
        } while (remaining_size > 0);
    }
    if (descriptor >= 0) close_output_file(descriptor);
}

static void read_chunk(long long offset, long long size, int uses_mmap) {
    if (!uses_mmap) {
        require(pread(input_descriptor, transfer_buffer, size, offset) == size, "read a scratch file");
        return;
    }
    long long padding = offset % sysconf(_SC_PAGESIZE);
    char *mapping = mmap(NULL, padding + size, PROT_READ, MAP_SHARED, input_descriptor, offset - padding);
    require(mapping != MAP_FAILED, "map a scratch file");
    memcpy(transfer_buffer, mapping + padding, size);
    munmap(mapping, padding + size);
}

static void read_file(long long count, long long bytes, int uses_mmap) {
    long long offset = input_size;
    for (long long index = 0; index < count; index++) {
        for (long long remaining_size = divide(bytes, index, count); remaining_size > 0;) {
            long long size = MIN(remaining_size, MAX_TRANSFER_BYTES);
            if (offset + size > input_size) {
#ifdef POSIX_FADV_DONTNEED
                posix_fadvise(input_descriptor, 0, 0, POSIX_FADV_DONTNEED);
#endif
                offset = 0;
            }
            read_chunk(offset, size, uses_mmap);
            offset += size;
            remaining_size -= size;
        }
    }
}

static void make_directories(long long count) {
    char path[64];
    for (long long index = 0; index < 2 * count; index++) {
        snprintf(path, sizeof path, "scratch/directory-%d-%lld", rank, index % count);
        if (index < count) require(mkdir(path, 0700) == 0, "create a directory");
        else require(rmdir(path) == 0, "remove a directory");
    }
}

#ifdef USE_MPI
static MPI_Comm communicator;

/* Broadcast from each rank in turn, or send to the next rank while receiving from the previous one. */
static void exchange_messages(long long count, long long bytes, int is_collective) {
    long long buffer_size = count ? divide(bytes, 0, count) + 1 : 1;
    char *buffer = calloc(2, buffer_size);
    require(buffer != NULL, "allocate a message");
    for (long long index = 0; index < count; index++) {
        int size = divide(bytes, index, count);
        if (is_collective) MPI_Bcast(buffer, size, MPI_BYTE, index % rank_count, communicator);
        else MPI_Sendrecv(buffer, size, MPI_BYTE, (rank + 1) % rank_count, 0, buffer + buffer_size, size, MPI_BYTE,
                          (rank + rank_count - 1) % rank_count, 0, communicator, MPI_STATUS_IGNORE);
    }
    free(buffer);
}
#endif

static int has_name(const Kernel *kernel, const char *name) { return strcmp(kernel->name, name) == 0; }
static int is_transfer(const Kernel *kernel) { return has_name(kernel, "read") || has_name(kernel, "write"); }

/* Return this rank's bytes. With fewer operations than ranks, only the ranks that have an operation get any. */
static long long get_rank_bytes(const Kernel *kernel) {
    long long active_count = is_transfer(kernel) ? MIN(kernel->count, rank_count) : rank_count;
    return rank < active_count ? divide(kernel->bytes, rank, active_count) : 0;
}

static void run_kernel(const Kernel *kernel) {
    double start = get_time();
    long long count = divide(kernel->count, rank, rank_count), bytes = get_rank_bytes(kernel);
    if (has_name(kernel, "hold")) {
        hold_core(start_time + kernel->count, kernel->bytes / rank_count);
        count = bytes = 0;
    } else if (has_name(kernel, "cpu")) compute_flops(count);
    else if (has_name(kernel, "memory")) resize_memory(bytes - kernel->option * initial_resident_bytes);
    else if (has_name(kernel, "read")) read_file(count, bytes, kernel->option);
    else if (has_name(kernel, "write")) write_files(count, bytes, (kernel->option + rank_count - 1) / rank_count);
    else if (has_name(kernel, "mkdir")) make_directories(count);
#ifdef USE_MPI
    else exchange_messages(count = kernel->count, bytes = kernel->bytes, has_name(kernel, "mpi-collective"));
#endif
    record_counters(kernel->name, start, count, bytes);
}

static int read_kernel(FILE *file, Kernel *kernel) {
    return fscanf(file, "%15s %lf %lf %lf", kernel->name, &kernel->count, &kernel->bytes, &kernel->option) == 4;
}

/* Create the buffer and the input file that the kernels of `file` need, outside of their measured time. */
static void prepare_transfers(FILE *file) {
    long long buffer_size = 0;
    Kernel kernel;
    while (read_kernel(file, &kernel)) {
        long long bytes = is_transfer(&kernel) ? get_rank_bytes(&kernel) : 0;
        if (bytes > buffer_size) buffer_size = MIN(bytes, MAX_TRANSFER_BYTES);
        if (bytes > input_size && has_name(&kernel, "read")) input_size = MIN(bytes, INPUT_FILE_BYTES);
    }
    rewind(file);
    transfer_buffer = malloc(buffer_size + 1);
    require(transfer_buffer != NULL, "allocate memory");
    /* A file system that compresses would hardly write constant data. */
    unsigned long long state = rank + 1;
    for (long long offset = 0; offset < buffer_size; offset++) {
        state = state * 6364136223846793005ULL + 1;
        transfer_buffer[offset] = state >> 56;
    }
    if (input_size == 0) return;
    input_descriptor = create_scratch_file();
    write_bytes(input_descriptor, input_size);
    require(fsync(input_descriptor) == 0, "flush a scratch file");
}

static void run_rank(const char *kernel_path) {
    char path[64];
    Kernel kernel;
    snprintf(path, sizeof path, "scratch/rank-%d.csv", rank);
    FILE *kernel_file = fopen(kernel_path, "r");
    require(kernel_file != NULL, "open the kernel file");
    counter_file = fopen(path, "w");
    require(counter_file != NULL, "create the counter file");
    gethostname(host, sizeof host - 1);
    prepare_transfers(kernel_file);
    initial_resident_bytes = get_resident_bytes();
    record_counters("start", get_time(), 0, 0);
    while (read_kernel(kernel_file, &kernel)) run_kernel(&kernel);
    require(fclose(counter_file) == 0, "write the counter file");
}

int main(int argument_count, char **arguments) {
    if (argument_count < 4) {
        fprintf(stderr, "usage: %s KERNEL_FILE RANK_COUNT START_TIME [RANK]\n", arguments[0]);
        return 2;
    }
    rank_count = atoi(arguments[2]);
    start_time = atof(arguments[3]);
#ifdef USE_MPI
    int process_count;
    MPI_Init(NULL, NULL);
    MPI_Comm_size(MPI_COMM_WORLD, &process_count);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (process_count < rank_count) {
        fprintf(stderr, "MPI has %d of %d ranks; set the platform's `launcher`\n", process_count, rank_count);
        return 1;
    }
    MPI_Comm_split(MPI_COMM_WORLD, rank < rank_count, rank, &communicator);
    if (rank < rank_count) run_rank(arguments[1]);
    MPI_Finalize();
    return 0;
#else
    if (argument_count > 4) rank = atoi(arguments[4]);
    else for (int child_rank = 1; child_rank < rank_count && rank == 0; child_rank++) {
        pid_t pid = fork();
        require(pid >= 0, "start a rank");
        if (pid == 0) rank = child_rank;
    }
    if (rank < rank_count) run_rank(arguments[1]);
    int status, has_failed_rank = 0;
    while (wait(&status) > 0) {
        if (WIFSIGNALED(status)) fprintf(stderr, "a rank was ended by signal %d\n", WTERMSIG(status));
        has_failed_rank |= status != 0;
    }
    return has_failed_rank;
#endif
}
