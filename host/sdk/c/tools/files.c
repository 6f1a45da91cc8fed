/* Mistakes, memory and files, for xnorite-run. */
#define _DEFAULT_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tool.h"

#define MISTAKE 2
#define DRAFT_SUFFIX ".XXXXXX"

static struct allocation {
    struct allocation *next;
    double contents[];
} *allocations;
static char *draft, *target;

static void clean_up(void)
{
    if (draft) unlink(draft);
    for (struct allocation *first; (first = allocations); free(first)) allocations = first->next;
}

void die(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fflush(stdout);
    fputs("xnorite-run: error: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    exit(MISTAKE);
}

void *allocate(size_t count, size_t size)
{
    bool possible = !size || count < SIZE_MAX / 2 / size;
    struct allocation *allocation = possible ? calloc(1, sizeof *allocation + count * size) : NULL;
    if (!allocation) die("out of memory");
    if (!allocations) atexit(clean_up);
    allocation->next = allocations;
    allocations = allocation;
    return allocation->contents;
}

static char *joined(const char *first, const char *second)
{
    return strcat(strcpy(allocate(strlen(first) + strlen(second) + 1, 1), first), second);
}

span read_file(const char *path)
{
    struct stat about;
    int file = open(path, O_RDONLY | O_NONBLOCK);
    if (file < 0 || fstat(file, &about)) die("cannot read %s: %s", path, strerror(errno));
    if (!S_ISREG(about.st_mode)) die("%s is not a file; give a .npy or .npz file", path);
    if (!about.st_size) die("%s is empty", path);
    if ((uint64_t)about.st_size > SIZE_MAX / 2) die("%s is too large for this machine", path);
    void *start = mmap(NULL, (size_t)about.st_size, PROT_READ, MAP_PRIVATE, file, 0);
    if (start == MAP_FAILED) die("cannot read %s: %s", path, strerror(errno));
    close(file);
    return (span){start, (size_t)about.st_size};
}

/* Such as /dev/null or a pipe, which must be written to, not replaced. */
static bool is_stream(const char *path)
{
    struct stat about;
    return !strcmp(path, "/dev/stdout") || (!stat(path, &about) && !S_ISREG(about.st_mode));
}

void check_output(const char *path, const char *const inputs[2])
{
    struct stat output, input;
    bool exists = !stat(path, &output);
    if (exists && S_ISDIR(output.st_mode)) die("cannot write %s: it is a folder", path);
    for (int index = 0; exists && index < 2; index++)
        if (!stat(inputs[index], &input) && input.st_dev == output.st_dev &&
            input.st_ino == output.st_ino)
            die("cannot write %s: it is also an input", path);
    if (access(exists ? path : dirname(joined(path, "")), W_OK))
        die("cannot write %s: %s", path, strerror(errno));
}

FILE *begin_output(const char *path)
{
    FILE *file = NULL;
    if (is_stream(path)) {
        file = fopen(path, "ab");
    } else {
        char *behind_links = realpath(path, NULL);
        target = joined(behind_links ? behind_links : path, "");
        free(behind_links);
        char *name = joined(target, DRAFT_SUFFIX);
        int descriptor = mkstemp(name);
        if (descriptor >= 0) {
            struct stat old;
            mode_t mask = umask(0);
            umask(mask);
            fchmod(descriptor, stat(target, &old) ? 0666 & ~mask : old.st_mode & 0777);
            draft = name;
            file = fdopen(descriptor, "wb");
        }
    }
    if (!file) die("cannot write %s: %s", path, strerror(errno));
    return file;
}

void end_output(FILE *file, const char *path)
{
    if (fflush(file) || ferror(file) || (draft && fsync(fileno(file))) || fclose(file) ||
        (draft && rename(draft, target)))
        die("cannot write %s: %s", path, strerror(errno));
    draft = NULL;
}
