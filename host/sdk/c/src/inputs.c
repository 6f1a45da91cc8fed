/* Checks a caller's input, and copies it to where the steps and the launches read it. */
#include <math.h>
#include <string.h>

#include "model.h"

#define PIXEL_VALUES 256
#define COLOURS 3

/* Any picture in memory. All pitches are in bytes. */
typedef struct {
    const uint8_t *first; /* Channel 0 of the top left pixel. */
    size_t width, height, channels;
    ptrdiff_t line_pitch, pixel_pitch, channel_pitch;
    bool to_grey; /* It has three channels, which make the one that is wanted. */
} picture;

/* With the weights of ITU-R BT.601, rounded as Pillow does for `xnorite run`. */
static uint8_t luma(const uint8_t *red, ptrdiff_t pitch)
{
    return (uint8_t)((red[0] * 19595u + red[pitch] * 38470u + red[2 * pitch] * 7471u + 0x8000) >>
                     16);
}

/* The usual case, which has a loop of its own for speed. */
static void copy_colours(const picture *from, const uint8_t *line, uint8_t *to, size_t pitch,
                         const uint8_t *table)
{
    const uint8_t *first = line, *second = line + from->channel_pitch;
    const uint8_t *third = second + from->channel_pitch;
    const size_t step = (size_t)from->pixel_pitch, end = from->width * step;
    if (table) {
        for (size_t at = 0; at != end; at += step, to += pitch) {
            to[0] = table[first[at]];
            to[1] = table[PIXEL_VALUES + second[at]];
            to[2] = table[2 * PIXEL_VALUES + third[at]];
        }
    } else {
        for (size_t at = 0; at != end; at += step, to += pitch) {
            to[0] = first[at];
            to[1] = second[at];
            to[2] = third[at];
        }
    }
}

static void copy_line(const picture *from, size_t y, uint8_t *to, size_t pixel_pitch,
                      size_t channel_pitch, const uint8_t *table)
{
    const uint8_t *line = from->first + (ptrdiff_t)y * from->line_pitch;
    size_t channels = from->channels;
    bool side_by_side = channels == 1 || (channel_pitch == 1 && from->channel_pitch == 1);
    bool without_gaps = pixel_pitch == channels && from->pixel_pitch == (ptrdiff_t)channels;
    if (side_by_side && without_gaps && !table) {
        memcpy(to, line, from->width * channels);
        return;
    }
    if (channels == COLOURS && channel_pitch == 1) {
        copy_colours(from, line, to, pixel_pitch, table);
        return;
    }
    for (size_t channel = 0; channel < channels; channel++) {
        const uint8_t *source = line + (ptrdiff_t)channel * from->channel_pitch;
        uint8_t *target = to + channel * channel_pitch;
        for (size_t x = 0; x < from->width; x++) {
            const uint8_t *pixel = source + (ptrdiff_t)x * from->pixel_pitch;
            uint8_t value = from->to_grey ? luma(pixel, from->channel_pitch) : *pixel;
            target[x * pixel_pitch] = table ? table[channel * PIXEL_VALUES + value] : value;
        }
    }
}

static picture in_own_order(const uint8_t *first, size_t width, size_t height, size_t channels,
                            bool channels_first)
{
    size_t pixel_pitch = channels_first ? 1 : channels;
    return (picture){
        .first = first,
        .width = width,
        .height = height,
        .channels = channels,
        .line_pitch = (ptrdiff_t)(width * pixel_pitch),
        .pixel_pitch = (ptrdiff_t)pixel_pitch,
        .channel_pitch = (ptrdiff_t)(channels_first ? width * height : 1),
    };
}

/* An input that is no picture takes a grey frame with as many pixels as it has values. */
static bool has_size_of(const xnorite_input *frame, const xnorite_tensor *input)
{
    if (input->channels) return frame->width == input->width && frame->height == input->height;
    if (input->rank == 2 && frame->width != input->shape[1]) return false;
    return frame->width && input->count % frame->width == 0 &&
           input->count / frame->width == frame->height;
}

static xnorite_status from_camera(const xnorite_input *frame, const xnorite_tensor *input,
                                  picture *seen, xnorite_error *error)
{
    size_t given = frame->format == XNORITE_GREY ? 1 : COLOURS;
    size_t wanted = input->channels ? input->channels : 1;
    if (wanted != 1 && wanted != COLOURS)
        return xnr_fail(error, XNORITE_BAD_INPUT,
                        "the input '%s' has %zu channels, so give it as XNORITE_PIXELS",
                        input->name, wanted);
    if (!has_size_of(frame, input) && input->channels)
        return xnr_fail(error, XNORITE_BAD_INPUT,
                        "the frame is %zu wide and %zu high, but the input '%s' is %zu wide and "
                        "%zu high; scale it first",
                        frame->width, frame->height, input->name, input->width, input->height);
    if (!has_size_of(frame, input))
        return xnr_fail(
            error, XNORITE_BAD_INPUT,
            "a frame %zu wide and %zu high does not fit the %zu values of the input '%s'",
            frame->width, frame->height, input->count, input->name);

    size_t line_bytes = frame->width * given;
    size_t stride = frame->row_stride ? frame->row_stride : line_bytes;
    if (stride < line_bytes || stride > PTRDIFF_MAX)
        return xnr_fail(error, XNORITE_BAD_INPUT, "a row stride of %zu cannot hold %zu bytes",
                        stride, line_bytes);
    if (frame->bytes < line_bytes || (frame->bytes - line_bytes) / stride < frame->height - 1)
        return xnr_fail(error, XNORITE_BAD_INPUT,
                        "%zu bytes are too few for %zu lines that are %zu bytes apart",
                        frame->bytes, frame->height, stride);
    bool blue_first = frame->format == XNORITE_BGR;
    *seen = (picture){
        .first = (const uint8_t *)frame->data + (blue_first ? COLOURS - 1 : 0),
        .width = frame->width,
        .height = frame->height,
        .channels = wanted,
        .line_pitch = (ptrdiff_t)stride,
        .pixel_pitch = (ptrdiff_t)given,
        .channel_pitch = blue_first ? -1 : given == COLOURS,
        .to_grey = given > wanted,
    };
    return XNORITE_OK;
}

static xnorite_status check_finite(const xnorite_tensor *input, const uint8_t *data,
                                   xnorite_error *error)
{
    for (size_t index = 0; index < input->count; index++) {
        float value;
        memcpy(&value, data + index * sizeof value, sizeof value);
        if (!isfinite(value))
            return xnr_fail(error, XNORITE_BAD_INPUT,
                            "the input '%s' holds %g at index %zu, but the model takes finite "
                            "float32 numbers",
                            input->name, value, index);
    }
    return XNORITE_OK;
}

static void take_shortcuts(const xnr_entry *entry, const picture *from, uint8_t *arena)
{
    for (size_t index = 0; index < entry->shortcut_count; index++) {
        const xnr_shortcut *lines = &entry->shortcuts[index];
        size_t offset = lines->offset;
        for (size_t y = lines->first; y < from->height; y += lines->step) {
            copy_line(from, y, arena + offset, lines->pixel_pitch, 1, lines->table);
            offset += lines->line_pitch;
        }
    }
}

xnorite_status xnr_take_input(const xnorite_model *model, size_t index, const xnr_entry *entry,
                              const xnorite_input *given, uint8_t *arena, xnorite_error *error)
{
    const xnorite_tensor *input = &model->info.inputs[index];
    bool channels_first = model->channels_first[index];
    uint8_t *whole = entry->whole == XNR_NONE ? NULL : arena + entry->whole;
    picture from = {0};
    if (!given->data) return xnr_null(error, "xnorite_submit");

    if (given->format == XNORITE_PIXELS || given->format == XNORITE_OWN_INPUT) {
        size_t bytes = entry->pixels ? input->count : input->bytes;
        if (given->bytes != bytes)
            return xnr_fail(error, XNORITE_BAD_INPUT, "the input '%s' takes %zu bytes, not %zu",
                            input->name, bytes, given->bytes);
        if (!entry->pixels && input->type == XNORITE_FLOAT32 &&
            check_finite(input, given->data, error))
            return XNORITE_BAD_INPUT;
        if (whole) memcpy(whole, given->data, bytes);
        from =
            in_own_order(given->data, input->width, input->height, input->channels, channels_first);
    } else if ((unsigned)given->format <= XNORITE_GREY) {
        if (from_camera(given, input, &from, error)) return XNORITE_BAD_INPUT;
        picture to = in_own_order(whole, from.width, from.height, from.channels, channels_first);
        for (size_t y = 0; whole && y < from.height; y++)
            copy_line(&from, y, whole + y * (size_t)to.line_pitch, (size_t)to.pixel_pitch,
                      (size_t)to.channel_pitch, NULL);
    } else {
        return xnr_fail(error, XNORITE_BAD_CALL, "there is no format %d", (int)given->format);
    }
    take_shortcuts(entry, &from, arena);
    return XNORITE_OK;
}
