/* xnorite-run: what `xnorite run` does with arrays, through the C library. */
#define _DEFAULT_SOURCE
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "tool.h"

#define USAGE "xnorite-run MODEL.xnr X.npy Y.npy [--device sim|board]"
#define IN_FLIGHT 2
#define SIGNALLED 128

static const char help[] =
    "usage: " USAGE "\n\n"
    "Runs a compiled model on the samples of X, and writes their outputs to Y. A uint8 array is\n"
    "pixels, and any other is the model's own input. Either file may be a .npz, with an array for\n"
    "each input or output. The default device is the board if this machine has an FPGA, else "
    "sim.\n";

typedef struct {
    const char *model, *input, *output, *device;
} options;

static xnorite_device *device;
static xnorite_error error;
static volatile sig_atomic_t caught;

static void note_signal(int number)
{
    caught = number;
}

/* However the program ends, the bus first comes to rest. */
static void close_device(void)
{
    xnorite_close(device);
}

static options parse_options(int argc, char **argv)
{
    static const char device_is[] = "--device=";
    options given = {0};
    const char **const paths[] = {&given.model, &given.input, &given.output};
    size_t path_count = 0;
    for (int index = 1; index < argc; index++) {
        const char *word = argv[index];
        if (!strcmp(word, "--help") || !strcmp(word, "-h")) {
            fputs(help, stdout);
            exit(0);
        } else if (!strcmp(word, "--device") && index + 1 < argc) {
            given.device = argv[++index];
        } else if (!strncmp(word, device_is, strlen(device_is))) {
            given.device = word + strlen(device_is);
        } else if (word[0] == '-' || path_count == XNR_COUNT(paths)) {
            die("%s is not expected; the usage is " USAGE, word);
        } else {
            *paths[path_count++] = word;
        }
    }
    if (!given.output) die("the usage is " USAGE);
    return given;
}

static bool names_an_archive(const char *path)
{
    const char *suffix = strrchr(path, '.');
    return suffix && !strcasecmp(suffix, ".npz");
}

static samples *open_inputs(const xnorite_info *info, span file, const char *path)
{
    bool is_archive = npz_is_archive(file);
    if (!is_archive && info->input_count > 1)
        die("the model has %zu inputs, so %s must be a .npz file with an array for each",
            info->input_count, path);
    samples *all = allocate(info->input_count, sizeof *all);
    for (size_t index = 0; index < info->input_count; index++) {
        const xnorite_tensor *input = &info->inputs[index];
        span npy = is_archive ? npz_find(file, input->name, path) : file;
        if (!npy.start) die("%s has no array for the input '%s'", path, input->name);
        all[index] = open_samples(input, npy, path);
        if (all[index].count != all[0].count)
            die("the inputs must have the same number of samples, but '%s' has %zu and '%s' has "
                "%zu",
                info->inputs[0].name, all[0].count, input->name, all[index].count);
    }
    return all;
}

/* Fills `arrays` with a .npy file for each output, and gives the cycles. */
static uint64_t run_all(xnorite_model *model, const samples *all, span *arrays)
{
    const xnorite_info *info = xnorite_describe(model);
    xnorite_input *inputs = allocate(info->input_count, sizeof *inputs);
    uint8_t **values = allocate(info->output_count, sizeof *values);
    size_t count = all[0].count, submitted = 0;
    for (size_t index = 0; index < info->output_count; index++) {
        uint8_t *file = npy_create(&info->outputs[index], count, &arrays[index].size);
        arrays[index].start = file;
        values[index] = file + arrays[index].size - count * info->outputs[index].bytes;
    }

    uint64_t cycles = 0;
    for (size_t done = 0; done < count; done++) {
        for (; submitted < count && xnorite_in_flight(model) < IN_FLIGHT; submitted++) {
            for (size_t index = 0; index < info->input_count; index++)
                inputs[index] = take_sample(&all[index], submitted);
            if (xnorite_submit(model, inputs, &error) == XNORITE_BAD_INPUT)
                die("sample %zu: %s", submitted, error.message);
            if (error.status) die("%s", error.message);
        }
        xnorite_result result;
        xnorite_wait(model, &result, &error);
        if (caught) exit(SIGNALLED + caught);
        if (error.status) die("sample %zu: %s", done, error.message);
        for (size_t index = 0; index < info->output_count; index++) {
            size_t bytes = info->outputs[index].bytes;
            memcpy(values[index] + done * bytes, result.outputs[index], bytes);
        }
        cycles += result.cycles;
    }
    return cycles;
}

int main(int argc, char **argv)
{
    options given = parse_options(argc, argv);
    check_output(given.output, (const char *[]){given.model, given.input});
    span input = read_file(given.input);

    xnorite_model *model;
    atexit(close_device);
    if (xnorite_open(given.device, &device, &error) ||
        xnorite_load(device, given.model, &model, &error))
        die("%s", error.message);
    const xnorite_info *info = xnorite_describe(model);
    if (info->output_count > 1 && !names_an_archive(given.output))
        die("the model has %zu outputs, and %s could hold only one; give a name that ends in .npz",
            info->output_count, given.output);
    samples *all = open_inputs(info, input, given.input);

    /* The simulator has no bus to drain, and one of its frames may take minutes. */
    if (strcmp(xnorite_device_name(device), "sim")) {
        signal(SIGINT, note_signal);
        signal(SIGTERM, note_signal);
        signal(SIGHUP, note_signal);
    }
    span *arrays = allocate(info->output_count, sizeof *arrays);
    uint64_t cycles = run_all(model, all, arrays);

    FILE *file = begin_output(given.output);
    if (names_an_archive(given.output))
        npz_write(file, info->outputs, arrays, info->output_count);
    else
        fwrite(arrays[0].start, 1, arrays[0].size, file);
    end_output(file, given.output);
    if (strcmp(given.output, "/dev/stdout"))
        printf("On %s, %zu sample%s: %" PRIu64 " cycles, %.3f ms at %u MHz.\n",
               xnorite_device_name(device), all[0].count, all[0].count == 1 ? "" : "s", cycles,
               (double)cycles / xnorite_clock_mhz(device) / 1000, xnorite_clock_mhz(device));
    return 0;
}
