/* Unpacks DEFLATE (RFC 1951), for the files of numpy.savez_compressed. It is plain, not fast. */
#include <string.h>

#include "tool.h"

#define END_OF_BLOCK 256
#define LITERAL_SYMBOLS 288
#define DISTANCE_SYMBOLS 32
#define LONGEST_CODE 15

typedef struct {
    span packed;
    uint64_t bits_read;
    uint8_t *target;
    size_t size, written;
    bool broken;
} stream;

/* A Huffman code as a binary tree, whose root is node 0. A link of 0 leads nowhere, and a negative
 * one to the symbol -1 - link. */
typedef struct {
    int16_t links[2 * LITERAL_SYMBOLS][2];
} tree;

static unsigned read_bits(stream *self, unsigned count)
{
    unsigned value = 0;
    self->broken |= self->bits_read + count > (uint64_t)self->packed.size * 8;
    for (unsigned bit = 0; bit < count && !self->broken; bit++, self->bits_read++)
        value |= (self->packed.start[self->bits_read / 8] >> self->bits_read % 8 & 1u) << bit;
    return value;
}

/* Shorter codes come first, and those of one length are in the order of their symbols. */
static void grow(stream *self, tree *code, const uint8_t *lengths, unsigned symbols)
{
    unsigned next_code = 0, nodes = 1;
    memset(code, 0, sizeof *code);
    for (unsigned length = 1; length <= LONGEST_CODE; length++, next_code *= 2) {
        for (unsigned symbol = 0; symbol < symbols; symbol++) {
            if (lengths[symbol] != length) continue;
            self->broken |= next_code >> length || nodes + length > XNR_COUNT(code->links);
            if (self->broken) return;
            int node = 0;
            for (unsigned bit = length - 1; bit; bit--) {
                int16_t *link = &code->links[node][next_code >> bit & 1];
                if (!*link) *link = (int16_t)nodes++;
                node = *link;
            }
            code->links[node][next_code++ & 1] = (int16_t)(-1 - (int)symbol);
        }
    }
}

static unsigned read_symbol(stream *self, const tree *code)
{
    int link = 0;
    do link = code->links[link][read_bits(self, 1)];
    while (link > 0);
    self->broken |= !link;
    return link ? (unsigned)(-1 - link) : 0;
}

/* Lengths and distances are small floating-point numbers: `group` symbols share an exponent. */
static size_t read_number(stream *self, unsigned symbol, unsigned group)
{
    if (symbol < 2 * group) return symbol;
    unsigned extra_bits = symbol / group - 1;
    return ((size_t)(group + symbol % group) << extra_bits) + read_bits(self, extra_bits);
}

static void put(stream *self, unsigned byte)
{
    self->broken |= self->written == self->size;
    if (!self->broken) self->target[self->written++] = (uint8_t)byte;
}

static void coded_block(stream *self, const uint8_t *lengths, unsigned literals, unsigned distances)
{
    tree literal_code, distance_code;
    grow(self, &literal_code, lengths, literals);
    grow(self, &distance_code, lengths + literals, distances);
    for (unsigned symbol;
         !self->broken && (symbol = read_symbol(self, &literal_code)) != END_OF_BLOCK;) {
        if (symbol < END_OF_BLOCK) {
            put(self, symbol);
            continue;
        }
        size_t length = symbol == 285 ? 258 : 3 + read_number(self, symbol - END_OF_BLOCK - 1, 4);
        size_t distance = 1 + read_number(self, read_symbol(self, &distance_code), 2);
        self->broken |= distance > self->written;
        while (length-- && !self->broken) put(self, self->target[self->written - distance]);
    }
}

static void stored_block(stream *self)
{
    read_bits(self, -self->bits_read % 8);
    unsigned length = read_bits(self, 16);
    self->broken |= (length ^ read_bits(self, 16)) != 0xFFFF;
    while (length-- && !self->broken) put(self, read_bits(self, 8));
}

static void fixed_block(stream *self)
{
    uint8_t lengths[LITERAL_SYMBOLS + DISTANCE_SYMBOLS];
    for (unsigned symbol = 0; symbol < LITERAL_SYMBOLS; symbol++)
        lengths[symbol] = symbol < 144 ? 8 : symbol < 256 ? 9 : symbol < 280 ? 7 : 8;
    memset(lengths + LITERAL_SYMBOLS, 5, DISTANCE_SYMBOLS);
    coded_block(self, lengths, LITERAL_SYMBOLS, DISTANCE_SYMBOLS);
}

static void dynamic_block(stream *self)
{
    static const uint8_t order[] = {16, 17, 18, 0, 8,  7, 9,  6, 10, 5,
                                    11, 4,  12, 3, 13, 2, 14, 1, 15};
    uint8_t lengths[LITERAL_SYMBOLS + DISTANCE_SYMBOLS] = {0};
    unsigned literals = 257 + read_bits(self, 5);
    unsigned distances = 1 + read_bits(self, 5);
    for (unsigned index = 0, given = 4 + read_bits(self, 4); index < given; index++)
        lengths[order[index]] = (uint8_t)read_bits(self, 3);
    tree length_code;
    grow(self, &length_code, lengths, sizeof order);

    for (unsigned known = 0; known < literals + distances && !self->broken;) {
        unsigned length = read_symbol(self, &length_code), times = 1;
        if (length == 16) {
            self->broken |= !known;
            length = known ? lengths[known - 1] : 0;
            times = 3 + read_bits(self, 2);
        } else if (length > 16) {
            times = length == 17 ? 3 + read_bits(self, 3) : 11 + read_bits(self, 7);
            length = 0;
        }
        self->broken |= known + times > literals + distances;
        while (times-- && !self->broken) lengths[known++] = (uint8_t)length;
    }
    coded_block(self, lengths, literals, distances);
}

bool inflate_all(span packed, uint8_t *target, size_t size)
{
    static void (*const blocks[])(stream *) = {stored_block, fixed_block, dynamic_block};
    stream self = {.packed = packed, .target = target, .size = size};
    for (bool last = false; !last && !self.broken;) {
        last = read_bits(&self, 1);
        unsigned kind = read_bits(&self, 2);
        if (kind >= XNR_COUNT(blocks)) return false;
        blocks[kind](&self);
    }
    return !self.broken && self.written == size;
}
