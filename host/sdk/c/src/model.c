/* Loads a .xnr file: checks its head, its checksum and its core, and finds its sections. */
#define _DEFAULT_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "device.h"

#define MAGIC_BYTES (sizeof XNR_FILE_MAGIC - 1)
#define OPTIONS_BYTES 256

/* The words from XNR_FILE_CORE_AT on. A section has two: its offset and its size. */
enum { REVISION, ARRAY, BUFFERS, SCRIPT, DATA = SCRIPT + 2, HEAD_WORDS = DATA + 2 };

struct xnr_allocation {
    struct xnr_allocation *next;
    double contents[]; /* Aligned for all that a model holds. */
};

void *xnr_model_memory(xnorite_model *model, size_t count, size_t size)
{
    if (count > SIZE_MAX / 2 / size) return NULL;
    struct xnr_allocation *allocation = calloc(1, sizeof *allocation + count * size);
    if (!allocation) return NULL;
    allocation->next = model->allocations;
    model->allocations = allocation;
    return allocation->contents;
}

static void free_model(xnorite_model *model)
{
    for (struct xnr_allocation *first; (first = model->allocations); free(first))
        model->allocations = first->next;
    free(model->file);
    free(model);
}

/* Gives the command that compiles the file for the device's own sizes. */
static xnorite_status other_core(const xnorite_device *device, const char *name,
                                 const char *problem, xnorite_error *error)
{
    static const struct {
        const char *option;
        uint32_t in_register, mask;
        unsigned long long usual;
    } sizes[] = {XNR_SIZES};
    char options[OPTIONS_BYTES] = "";
    for (size_t index = 0; index < XNR_COUNT(sizes); index++) {
        uint32_t mask = sizes[index].mask;
        unsigned long long value = sizes[index].in_register == XNR_REGISTER_ARRAY
                                       ? XNR_FIELD(device->array, mask)
                                       : 1ull << XNR_FIELD(device->buffers, mask);
        size_t used = strlen(options);
        if (value != sizes[index].usual)
            snprintf(options + used, sizeof options - used, " %s %llu", sizes[index].option, value);
    }
    const char *quote = strpbrk(name, " \t\"$&()*;<>?[\\`|") ? "'" : "";
    return xnr_fail(error, XNORITE_OTHER_CORE,
                    "%s %s; upgrade it with `xnorite compile %s%s%s -o NEW.xnr%s`", name, problem,
                    quote, name, quote, options);
}

static bool find_section(const uint8_t *file, size_t size, const uint32_t *place,
                         xnr_section *section)
{
    if (place[0] % XNR_FILE_ALIGN_BYTES || place[0] > size || place[1] > size - place[0])
        return false;
    *section = (xnr_section){file + place[0], place[1]};
    return true;
}

static xnorite_status read_model(xnorite_model *model, size_t size, const char *name,
                                 xnorite_error *error)
{
    const xnorite_device *device = model->device;
    const uint8_t *file = model->file;
    uint32_t head[HEAD_WORDS];
    if (size < MAGIC_BYTES || memcmp(file, XNR_FILE_MAGIC, MAGIC_BYTES))
        return xnr_fail(error, XNORITE_BAD_FILE,
                        "%s was not written by `xnorite compile`, or its start is damaged", name);
    bool has_head = size >= XNR_FILE_CORE_AT + sizeof head;
    unsigned long version = has_head ? xnr_word(file + XNR_FILE_VERSION_AT) : 0;
    if (version == 1) return other_core(device, name, "has format version 1", error);
    if (version > XNR_FILE_VERSION)
        return xnr_fail(error, XNORITE_BAD_FILE,
                        "%s is newer than this library: it has format version %lu, not %u; "
                        "take a newer library from `xnorite sdk`",
                        name, version, XNR_FILE_VERSION);
    if (!version || xnr_word(file + XNR_FILE_CRC_AT) !=
                        xnr_crc32(file + XNR_FILE_CORE_AT, size - XNR_FILE_CORE_AT))
        return xnr_fail(error, XNORITE_BAD_FILE,
                        "%s is damaged or cut short: its checksum is wrong; copy it again", name);

    memcpy(head, file + XNR_FILE_CORE_AT, sizeof head);
    xnr_section script, data;
    if (!find_section(file, size, head + SCRIPT, &script) ||
        !find_section(file, size, head + DATA, &data) || !script.size)
        return xnr_fail(error, XNORITE_BAD_FILE, "%s holds no compiled model", name);
    if (head[REVISION] != XNR_REVISION)
        return other_core(device, name, "was compiled for another revision of the core", error);
    if ((head[ARRAY] ^ device->array) & ~XNR_ARRAYSIZES_CLOCK_MHZ ||
        head[BUFFERS] != device->buffers)
        return other_core(device, name, "was compiled for a core of other sizes", error);

    xnorite_status status = xnr_read_script(model, script, data, name, error);
    if (status) return status;
    for (size_t index = 0; index < model->variant_count; index++)
        if (!*model->variants[index].refusal) return XNORITE_OK;
    return xnr_fail(error, XNORITE_UNSUPPORTED, "%s", model->variants[0].refusal);
}

/* The model owns `file` from here on, even if this fails. */
static xnorite_status adopt(xnorite_device *device, uint8_t *file, size_t size, const char *name,
                            xnorite_model **loaded, xnorite_error *error)
{
    xnorite_model *model = calloc(1, sizeof *model);
    if (!model) {
        free(file);
        return xnr_no_memory(error);
    }
    model->file = file;
    model->device = device;
    xnorite_status status = read_model(model, size, name, error);
    if (status) {
        free_model(model);
        return status;
    }
    model->next = device->models;
    device->models = *loaded = model;
    return XNORITE_OK;
}

/* Returns what went wrong, if anything did. */
static const char *read_all(int descriptor, uint8_t **file, size_t *size)
{
    struct stat about;
    if (descriptor < 0 || fstat(descriptor, &about)) return strerror(errno);
    if (!S_ISREG(about.st_mode)) return "it is not a file";
    if (about.st_size > (off_t)XNR_FILE_MAX_BYTES) return "it is too large for a compiled model";
    if (!(*file = malloc((size_t)about.st_size + 1))) return strerror(ENOMEM);
    for (ssize_t got = 1; got && *size < (size_t)about.st_size;) {
        got = read(descriptor, *file + *size, (size_t)about.st_size - *size);
        if (got < 0 && errno != EINTR) return strerror(errno);
        if (got > 0) *size += (size_t)got;
    }
    return NULL;
}

xnorite_status xnorite_load(xnorite_device *device, const char *path, xnorite_model **model,
                            xnorite_error *error)
{
    if (model) *model = NULL;
    if (!device || !path || !model) return xnr_null(error, __func__);
    uint8_t *file = NULL;
    size_t size = 0;
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* A pipe would block. */
    const char *problem = read_all(descriptor, &file, &size);
    if (descriptor >= 0) close(descriptor);
    if (!problem) return adopt(device, file, size, path, model, error);
    free(file);
    return xnr_fail(error, XNORITE_BAD_FILE, "cannot read %s: %s", path, problem);
}

xnorite_status xnorite_load_bytes(xnorite_device *device, const void *bytes, size_t size,
                                  xnorite_model **model, xnorite_error *error)
{
    if (model) *model = NULL;
    if (!device || !bytes || !model) return xnr_null(error, __func__);
    if (size > XNR_FILE_MAX_BYTES)
        return xnr_fail(error, XNORITE_BAD_FILE, "the bytes are too many for a compiled model");
    uint8_t *file = malloc(size ? size : 1);
    if (!file) return xnr_no_memory(error);
    return adopt(device, memcpy(file, bytes, size), size, "MODEL.xnr", model, error);
}

const xnorite_info *xnorite_describe(const xnorite_model *model)
{
    return model ? &model->info : NULL;
}

void xnorite_unload(xnorite_model *model)
{
    if (!model) return;
    xnr_drop_frames(model);
    xnorite_model **link = &model->device->models;
    while (*link != model) link = &(*link)->next;
    *link = model->next;
    free_model(model);
}
