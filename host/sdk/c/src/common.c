#include "common.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define CRC_POLYNOMIAL 0xEDB88320u

typedef char counters_agree[XNORITE_COUNTERS == XNR_COUNTER_END ? 1 : -1];
typedef char ranks_agree[XNORITE_MAX_RANK == XNR_TENSOR_RANK ? 1 : -1];

xnorite_status xnr_fail(xnorite_error *error, xnorite_status status, const char *format, ...)
{
    if (error) {
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(error->message, sizeof error->message, format, arguments);
        va_end(arguments);
        error->status = status;
    }
    return status;
}

xnorite_status xnr_no_memory(xnorite_error *error)
{
    return xnr_fail(error, XNORITE_NO_MEMORY, "out of memory");
}

xnorite_status xnr_null(xnorite_error *error, const char *function)
{
    return xnr_fail(error, XNORITE_BAD_CALL, "%s was given a null pointer", function);
}

const char *xnorite_type_name(xnorite_type type)
{
    static const char *const names[] = {XNR_TYPE_NAMES};
    return (size_t)type < XNR_COUNT(names) ? names[type] : NULL;
}

const char *xnorite_counter_name(size_t counter)
{
    static const char *const names[] = {XNR_COUNTER_NAMES};
    return counter < XNR_COUNT(names) ? names[counter] : NULL;
}

size_t xnr_type_bytes(xnorite_type type)
{
    static const uint8_t sizes[] = {XNR_TYPE_BYTES};
    return sizes[type];
}

uint32_t xnr_word(const uint8_t *bytes)
{
    uint32_t word;
    memcpy(&word, bytes, sizeof word);
    return word;
}

uint32_t xnr_crc32(const uint8_t *bytes, size_t size)
{
    /* table[n][b] is the CRC of the byte b followed by n zeros, so a word takes one turn. */
    uint32_t table[4][256];
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t crc = byte;
        for (int zeros = 0; zeros < 4; zeros++) {
            for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? CRC_POLYNOMIAL : 0);
            table[zeros][byte] = crc;
        }
    }
    uint32_t crc = UINT32_MAX;
    for (; size >= 4; size -= 4, bytes += 4) {
        uint32_t word;
        memcpy(&word, bytes, sizeof word);
        crc ^= word;
        crc = table[3][crc & 255] ^ table[2][crc >> 8 & 255] ^ table[1][crc >> 16 & 255] ^
              table[0][crc >> 24];
    }
    while (size--) crc = table[0][(crc ^ *bytes++) & 255] ^ crc >> 8;
    return ~crc;
}
