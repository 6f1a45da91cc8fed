/* Classifies raw frames from standard input, as ffmpeg or a webcam gives them.
 *
 *     ffmpeg -loglevel error -i /dev/video0 -s 28x28 -pix_fmt gray -f rawvideo - |
 *         ./classify-frames fashion_mnist.xnr 28x28x1 --device board
 *
 * For colour, use `-pix_fmt rgb24` and 3 channels.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "xnorite.h"

static xnorite_error error;

static int failure(const char *message)
{
    fprintf(stderr, "classify-frames: %s\n", message);
    return 2;
}

static xnorite_status print_next_class(xnorite_model *model)
{
    static unsigned long number;
    xnorite_result result;
    xnorite_class best;
    size_t count;
    if (xnorite_wait(model, &result, &error) ||
        xnorite_classes(model, &result, &best, 1, &count, &error))
        return error.status;
    printf("frame %lu: class %zu", number++, best.label);
    if (best.name) printf(" (%s)", best.name);
    printf("\n");
    fflush(stdout);
    return XNORITE_OK;
}

static int classify(xnorite_model *model, xnorite_input frame, void *buffer)
{
    size_t got;
    frame.data = buffer;
    while ((got = fread(buffer, 1, frame.bytes, stdin)) == frame.bytes) {
        if (xnorite_submit(model, &frame, &error)) return failure(error.message);
        /* One frame stays in flight, and runs while the next is read. */
        if (xnorite_in_flight(model) > 1 && print_next_class(model)) return failure(error.message);
    }
    if (xnorite_in_flight(model) && print_next_class(model)) return failure(error.message);
    return got ? failure("the last frame is cut short") : 0;
}

int main(int argc, char **argv)
{
    unsigned height, width, channels;
    int names_device = argc == 5 && !strcmp(argv[3], "--device");
    if ((argc != 3 && !names_device) ||
        sscanf(argv[2], "%4ux%4ux%1u", &height, &width, &channels) != 3 || !height || !width ||
        (channels != 1 && channels != 3))
        return failure("give MODEL.xnr HEIGHTxWIDTHxCHANNELS [--device sim|board]");
    xnorite_input frame = {
        .format = channels == 1 ? XNORITE_GREY : XNORITE_RGB,
        .bytes = (size_t)height * width * channels,
        .width = width,
        .height = height,
    };

    xnorite_device *device = NULL;
    xnorite_model *model;
    void *buffer = malloc(frame.bytes);
    int status;
    if (!buffer)
        status = failure("out of memory");
    else if (xnorite_open(names_device ? argv[4] : NULL, &device, &error) ||
             xnorite_load(device, argv[1], &model, &error))
        status = failure(error.message);
    else if (xnorite_describe(model)->input_count != 1)
        status = failure("the model has several inputs");
    else
        status = classify(model, frame, buffer);
    xnorite_close(device);
    free(buffer);
    return status;
}
