/* NumPy's .npy files: a magic string, a version, a Python dict as text, and then the values. */
#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tool.h"

#define MAGIC "\x93NUMPY"
#define MAGIC_BYTES 6
#define LENGTH_AT 8
#define MOST_HEADER_BYTES 10000
#define HEADER_ALIGN 64

/* The text after `'key':`, or an empty one. */
static const char *value_of(const char *header, const char *key)
{
    const char *found = strstr(header, key);
    return found ? found + strlen(key) + strspn(found + strlen(key), "'\": ") : "";
}

static bool parse_type(const char *text, npy_array *array)
{
    if (strlen(text) < 4 || !strchr("<>|=", text[0]) || !strchr("1248", text[2])) return false;
    array->big_endian = text[0] == '>';
    array->kind = text[1];
    array->value_bytes = (size_t)(text[2] - '0');
    const char *kinds = array->value_bytes == 1 ? "biu" : "iuf";
    return strchr(kinds, array->kind) && strchr("'\"", text[3]);
}

static bool parse_shape(const char *text, npy_array *array)
{
    if (*text++ != '(') return false;
    while (*(text += strspn(text, ", L")) != ')') {
        char *end;
        if (!isdigit((unsigned char)*text) || array->rank == NPY_MAX_RANK) return false;
        array->shape[array->rank++] = strtoul(text, &end, 10);
        text = end;
    }
    return true;
}

npy_array npy_parse(span file, const char *name)
{
    if (file.size < LENGTH_AT + 4 || memcmp(file.start, MAGIC, MAGIC_BYTES))
        die("%s is not a .npy or .npz file", name);
    bool is_first_version = file.start[MAGIC_BYTES] == 1;
    size_t header_at = LENGTH_AT + (is_first_version ? 2 : 4);
    size_t length = xnr_word(file.start + LENGTH_AT) & (is_first_version ? UINT16_MAX : UINT32_MAX);
    if (length > MOST_HEADER_BYTES || length > file.size - header_at)
        die("%s is damaged or cut short", name);
    const char *header = memcpy(allocate(length + 1, 1), file.start + header_at, length);

    npy_array array = {.data = file.start + header_at + length};
    array.fortran_order = *value_of(header, "fortran_order") == 'T';
    if (!parse_shape(value_of(header, "shape"), &array)) die("%s has a damaged header", name);
    if (!parse_type(value_of(header, "descr"), &array)) die("%s must hold real numbers", name);
    size_t room = (file.size - header_at - length) / array.value_bytes;
    for (size_t axis = 0; axis < array.rank; axis++) {
        if (!array.shape[axis]) die("%s is empty", name);
        room /= array.shape[axis];
    }
    if (!room) die("%s is cut short", name);
    return array;
}

static double from_half(uint64_t bits)
{
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    double size = exponent ? ldexp(fraction + 1024, exponent - 25) : ldexp(fraction, -24);
    if (exponent == 31) size = fraction ? NAN : INFINITY;
    return bits >> 15 ? -size : size;
}

static size_t in_fortran_order(const npy_array *array, size_t index)
{
    size_t stored = 0;
    for (size_t axis = array->rank; axis--; index /= array->shape[axis])
        stored = stored * array->shape[axis] + index % array->shape[axis];
    return stored;
}

double npy_value(const npy_array *array, size_t index)
{
    size_t size = array->value_bytes;
    const uint8_t *bytes =
        array->data + size * (array->fortran_order ? in_fortran_order(array, index) : index);
    union {
        uint64_t bits;
        float as_float;
        double as_double;
    } value = {0};
    for (size_t at = 0; at < size; at++)
        value.bits = value.bits << 8 | bytes[array->big_endian ? at : size - 1 - at];

    if (array->kind == 'f')
        return size == 2 ? from_half(value.bits) : size == 4 ? value.as_float : value.as_double;
    uint64_t sign = (uint64_t)1 << (8 * size - 1);
    if (array->kind == 'i' && value.bits & sign) return -(double)((~value.bits & (sign - 1)) + 1);
    return (double)value.bits;
}

uint8_t *npy_create(const xnorite_tensor *tensor, size_t sample_count, size_t *size)
{
    char header[4 * HEADER_ALIGN];
    size_t value_bytes = tensor->bytes / tensor->count;
    int length = sprintf(header, "{'descr': '%c%c%zu', 'fortran_order': False, 'shape': (%zu%s",
                         value_bytes == 1 ? '|' : '<', xnorite_type_name(tensor->type)[0],
                         value_bytes, sample_count, tensor->rank ? "" : ",");
    for (size_t axis = 0; axis < tensor->rank; axis++)
        length += sprintf(header + length, ", %zu", tensor->shape[axis]);
    length += sprintf(header + length, "), }");

    /* NumPy leaves room for a first axis of 21 digits. With the same, the files are the same. */
    size_t spare = (size_t)(21 - snprintf(NULL, 0, "%zu", sample_count));
    size_t header_at = LENGTH_AT + 2;
    size_t data_at = ((header_at + (size_t)length + spare + 1) / HEADER_ALIGN + 1) * HEADER_ALIGN;
    if (sample_count > (SIZE_MAX - data_at) / tensor->bytes) die("out of memory");
    *size = data_at + sample_count * tensor->bytes;
    uint8_t *file = allocate(*size, 1);
    memcpy(file, MAGIC "\1\0", LENGTH_AT);
    file[LENGTH_AT] = (uint8_t)(data_at - header_at);
    file[LENGTH_AT + 1] = (uint8_t)((data_at - header_at) >> 8);
    memset(file + header_at, ' ', data_at - header_at);
    memcpy(file + header_at, header, (size_t)length);
    file[data_at - 1] = '\n';
    return file;
}
