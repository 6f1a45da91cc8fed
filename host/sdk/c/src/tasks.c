/* Reads an output as classes, boxes or a mask. host/tasks specifies each. */
#include <math.h>
#include <stdlib.h>

#include "model.h"

#define MIN_SCORE 0.05
#define MAX_CANDIDATES 1000
#define MAX_LOG_SIZE 16.0

/* An output of the shape [planes][rows][columns]. */
typedef struct {
    const void *values;
    xnorite_type type;
    size_t rows, columns;
} map;

static const char *name_of(const xnorite_model *model, size_t label)
{
    return label < model->info.class_count ? model->info.class_names[label] : NULL;
}

/* Puts a candidate among the best, which are in order. Of equals, the earlier stays ahead. */
static void keep_if_best(xnorite_class *best, size_t room, size_t *count, size_t label,
                         double score)
{
    size_t place = *count;
    for (; place && xnr_ranks_before(score, label, best[place - 1].score, best[place - 1].label);
         place--)
        if (place < room) best[place] = best[place - 1];
    if (place < room) best[place] = (xnorite_class){.label = label, .score = score};
    if (*count < room) ++*count;
}

xnorite_status xnorite_classes(const xnorite_model *model, const xnorite_result *result,
                               xnorite_class *classes, size_t room, size_t *count,
                               xnorite_error *error)
{
    if (!model || !result || !result->outputs || !classes || !count)
        return xnr_null(error, __func__);
    const xnorite_tensor *output = &model->info.outputs[0];
    bool is_list = false;
    for (size_t axis = 0; axis < output->rank; axis++)
        is_list |= output->shape[axis] == output->count && output->count > 1;
    *count = 0;
    if (model->info.output_count > 1 || !(is_list || model->gives_indices))
        return xnr_fail(error, XNORITE_BAD_CALL,
                        "classes need a model whose only output is one score for each class");
    for (size_t index = 0; index < output->count; index++) {
        double value = xnr_value(result->outputs[0], output->type, index);
        if (!model->gives_indices)
            keep_if_best(classes, room, count, index, value);
        else if (*count < room && value >= 0 && value < XNR_TENSOR_VALUES)
            classes[(*count)++] = (xnorite_class){.label = (size_t)value, .score = NAN};
    }
    for (size_t index = 0; index < *count; index++)
        classes[index].name = name_of(model, classes[index].label);
    return XNORITE_OK;
}

static map map_of(const xnorite_model *model, const xnorite_result *result)
{
    const xnorite_tensor *output = &model->info.outputs[0];
    return (map){result->outputs[0], output->type, output->shape[1], output->shape[2]};
}

static double at(const map *self, size_t plane, size_t row, size_t column)
{
    return xnr_value(self->values, self->type, (plane * self->rows + row) * self->columns + column);
}

static double clip(double x, double high)
{
    return x < 0 ? 0 : x > high ? high : x;
}

static bool is_peak(const map *logits, size_t label, size_t row, size_t column)
{
    double logit = at(logits, label, row, column);
    for (size_t y = row ? row - 1 : 0; y <= row + 1 && y < logits->rows; y++)
        for (size_t x = column ? column - 1 : 0; x <= column + 1 && x < logits->columns; x++)
            if (!(logit >= at(logits, label, y, x))) return false;
    return true;
}

/* A candidate's label is its index in the whole map, and its score a logit. */
static size_t find_candidates(const map *logits, size_t classes, xnorite_class *candidates)
{
    const double least = log(MIN_SCORE / (1 - MIN_SCORE));
    size_t count = 0, cells = logits->rows * logits->columns;
    for (size_t index = 0; index < classes * cells; index++) {
        double logit = xnr_value(logits->values, logits->type, index);
        if (logit >= least && is_peak(logits, index / cells, index % cells / logits->columns,
                                      index % logits->columns))
            keep_if_best(candidates, MAX_CANDIDATES, &count, index, logit);
    }
    return count;
}

/* Both ends of a box along one axis, in pixels. */
static void span(double centre, double log_size, size_t cells, size_t pixels, double *start,
                 double *end)
{
    double side = exp(log_size > MAX_LOG_SIZE ? MAX_LOG_SIZE : log_size);
    double cell = (double)pixels / (double)cells;
    *start = clip((centre - side / 2) * cell, (double)pixels);
    *end = clip((centre + side / 2) * cell, (double)pixels);
}

static double area(const xnorite_box *box)
{
    return (box->right - box->left) * (box->bottom - box->top);
}

static double overlap(const xnorite_box *a, const xnorite_box *b)
{
    double shared = fmax(fmin(a->right, b->right) - fmax(a->left, b->left), 0) *
                    fmax(fmin(a->bottom, b->bottom) - fmax(a->top, b->top), 0);
    return shared / (area(a) + area(b) - shared);
}

xnorite_status xnorite_boxes(const xnorite_model *model, const xnorite_result *result, size_t width,
                             size_t height, xnorite_box *boxes, size_t room, size_t *count,
                             xnorite_error *error)
{
    if (!model || !result || !result->outputs || !boxes || !count) return xnr_null(error, __func__);
    *count = 0;
    if (model->info.task != XNORITE_DETECT)
        return xnr_fail(error, XNORITE_BAD_CALL, "boxes need a detector from `xnorite train`");
    xnorite_class *candidates = malloc(MAX_CANDIDATES * sizeof *candidates);
    if (!candidates) return xnr_no_memory(error);
    const map output = map_of(model, result);
    size_t classes = model->info.class_count, cells = output.rows * output.columns;
    size_t found = find_candidates(&output, classes, candidates);

    for (const xnorite_class *each = candidates; each < candidates + found && *count < room;
         each++) {
        size_t label = each->label / cells;
        size_t row = each->label % cells / output.columns, column = each->label % output.columns;
        xnorite_box box = {
            .label = label, .name = name_of(model, label), .score = 1 / (1 + exp(-each->score))};
        span((double)column + at(&output, classes, row, column),
             at(&output, classes + 2, row, column), output.columns, width, &box.left, &box.right);
        span((double)row + at(&output, classes + 1, row, column),
             at(&output, classes + 3, row, column), output.rows, height, &box.top, &box.bottom);
        bool stays = area(&box) > 0;
        for (size_t kept = 0; kept < *count && stays; kept++)
            stays = boxes[kept].label != label || overlap(&boxes[kept], &box) <= model->max_overlap;
        if (stays) boxes[(*count)++] = box;
    }
    free(candidates);
    return XNORITE_OK;
}

/* The two cells between whose centres a pixel lies. */
typedef struct {
    size_t before, after;
    float share;
} between;

static between locate(size_t pixel, size_t pixels, size_t cells)
{
    double exact = ((double)pixel + 0.5) * (double)cells / (double)pixels - 0.5;
    double position = clip(exact, (double)(cells - 1));
    size_t before = (size_t)position;
    return (between){before, before + (before + 1 < cells), (float)(position - (double)before)};
}

static float mix(float first, float second, float share)
{
    return first + (second - first) * share;
}

/* lines[class][x] is one row of cells, stretched to the picture's width. */
static void stretch_row(const map *logits, size_t classes, size_t row, size_t width, float *lines)
{
    for (size_t x = 0; x < width; x++) {
        between cells = locate(x, width, logits->columns);
        for (size_t label = 0; label < classes; label++)
            lines[label * width + x] = mix((float)at(logits, label, row, cells.before),
                                           (float)at(logits, label, row, cells.after), cells.share);
    }
}

xnorite_status xnorite_mask(const xnorite_model *model, const xnorite_result *result, size_t width,
                            size_t height, uint8_t *mask, xnorite_error *error)
{
    if (!model || !result || !result->outputs || !mask) return xnr_null(error, __func__);
    if (model->info.task != XNORITE_SEGMENT)
        return xnr_fail(error, XNORITE_BAD_CALL, "a mask needs a segmenter from `xnorite train`");
    const map logits = map_of(model, result);
    size_t classes = model->info.class_count, stretched = SIZE_MAX;
    float *upper = calloc(width ? width : 1, 2 * classes * sizeof *upper);
    if (!upper) return xnr_no_memory(error);
    float *lower = upper + classes * width;

    for (size_t y = 0; y < height; y++) {
        between rows = locate(y, height, logits.rows);
        if (rows.before != stretched) {
            stretch_row(&logits, classes, rows.before, width, upper);
            stretch_row(&logits, classes, rows.after, width, lower);
            stretched = rows.before;
        }
        for (size_t x = 0; x < width; x++, mask++) {
            float highest = -INFINITY;
            *mask = 0;
            for (size_t label = 0; label < classes; label++) {
                float logit = mix(upper[label * width + x], lower[label * width + x], rows.share);
                if (logit > highest) {
                    highest = logit;
                    *mask = (uint8_t)label;
                }
            }
        }
    }
    free(upper);
    return XNORITE_OK;
}
