/* stream ROOT MODEL FRAMES HEIGHT WIDTH CHANNELS: streams the file `frame`, and writes `output`. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "xnorite.h"

#define MOST_FILES 16

static xnorite_error error;

static void check(xnorite_status status)
{
    if (!status) return;
    fprintf(stderr, "%s\n", error.message);
    exit(1);
}

int main(int argc, char **argv)
{
    int frames = atoi(argv[3]);
    xnorite_input frame = {.format = XNORITE_RGB, .height = atoi(argv[4]), .width = atoi(argv[5])};
    frame.bytes = frame.height * frame.width * atoi(argv[6]);
    void *pixels = malloc(frame.bytes);
    FILE *file = fopen("frame", "rb");
    if (!fread(pixels, frame.bytes, 1, file) || fclose(file)) return 1;
    frame.data = pixels;

    xnorite_device *device;
    xnorite_model *model;
    check(xnorite_open("board", &device, &error));
    /* Unmasking the interrupt must not overwrite the registers, which lie in the same plain file.
     */
    for (int other = STDERR_FILENO + 1; other < MOST_FILES; other++) lseek(other, 0, SEEK_END);
    check(xnorite_load(device, argv[2], &model, &error));

    xnorite_result result;
    check(xnorite_submit(model, &frame, &error));
    while (xnorite_in_flight(model)) {
        if (--frames > 0) check(xnorite_submit(model, &frame, &error));
        check(xnorite_wait(model, &result, &error));
    }
    file = fopen("output", "wb");
    fwrite(result.outputs[0], xnorite_describe(model)->outputs[0].bytes, 1, file);
    xnorite_close(device);
    return fclose(file);
}
