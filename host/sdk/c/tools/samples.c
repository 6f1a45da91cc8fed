/* An array as samples of an input, by the rules of `xnorite run`. */
#include <math.h>
#include <string.h>

#include "tool.h"

#define SHAPE_TEXT_BYTES (NPY_MAX_RANK * 24)

/* Axes of length 1 say nothing about the order of the values. */
static bool same_shape(const size_t *shape, size_t rank, const xnorite_tensor *input)
{
    for (size_t given = 0, wanted = 0;; given++, wanted++) {
        while (given < rank && shape[given] == 1) given++;
        while (wanted < input->rank && input->shape[wanted] == 1) wanted++;
        if (given == rank || wanted == input->rank) return given == rank && wanted == input->rank;
        if (shape[given] != input->shape[wanted]) return false;
    }
}

static const char *spelt(const size_t *shape, size_t rank)
{
    char *text = allocate(SHAPE_TEXT_BYTES, 1), *end = text;
    for (size_t axis = 0; axis < rank; axis++)
        end += sprintf(end, axis ? ", %zu" : "%zu", shape[axis]);
    return text;
}

samples open_samples(const xnorite_tensor *input, span npy, const char *path)
{
    samples opened = {.input = input, .array = npy_parse(npy, path), .count = 1};
    const npy_array *array = &opened.array;
    if (!same_shape(array->shape, array->rank, input)) {
        if (!array->rank || !same_shape(array->shape + 1, array->rank - 1, input))
            die("%s has the shape (%s), but the input '%s' takes samples of shape (%s)", path,
                spelt(array->shape, array->rank), input->name, spelt(input->shape, input->rank));
        opened.count = array->shape[0];
    }
    opened.pixels = array->kind == 'u' && array->value_bytes == 1;
    opened.converted = allocate(input->bytes, 1);
    return opened;
}

static bool is_whole(double value, double low, double high)
{
    return low <= value && value <= high && floor(value) == value;
}

/* Whether the type holds the value. The library judges floats itself. */
static bool put(void *values, xnorite_type type, size_t index, double value)
{
    if (type == XNORITE_FLOAT32)
        ((float *)values)[index] = (float)value;
    else if (type == XNORITE_UINT8 && is_whole(value, 0, UINT8_MAX))
        ((uint8_t *)values)[index] = (uint8_t)value;
    else if (type == XNORITE_INT8 && is_whole(value, INT8_MIN, INT8_MAX))
        ((int8_t *)values)[index] = (int8_t)value;
    else if (type == XNORITE_INT32 && is_whole(value, INT32_MIN, INT32_MAX))
        ((int32_t *)values)[index] = (int32_t)value;
    else
        return false;
    return true;
}

xnorite_input take_sample(const samples *from, size_t index)
{
    const xnorite_tensor *input = from->input;
    const npy_array *array = &from->array;
    xnorite_type type = from->pixels ? XNORITE_UINT8 : input->type;
    xnorite_input sample = {
        .format = from->pixels ? XNORITE_PIXELS : XNORITE_OWN_INPUT,
        .data = from->converted,
        .bytes = from->pixels ? input->count : input->bytes,
    };
    bool same_type = array->kind == xnorite_type_name(type)[0] && !array->big_endian &&
                     array->value_bytes == xnr_type_bytes(type);
    if (same_type && !array->fortran_order) {
        sample.data = array->data + index * sample.bytes;
        return sample;
    }
    for (size_t at = 0; at < input->count; at++) {
        double value = npy_value(array, index * input->count + at);
        if (!put(from->converted, type, at, value))
            die("sample %zu of the input '%s' holds %g, but the model takes raw %s values", index,
                input->name, value, xnorite_type_name(type));
    }
    return sample;
}
