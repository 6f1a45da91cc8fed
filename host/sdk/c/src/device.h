/* An open device: the driver below, and the queue of frames above. */
#ifndef XNR_DEVICE_H
#define XNR_DEVICE_H

#include "model.h"
#include "port.h"

struct xnorite_device {
    const char *name;
    xnr_port *port;
    uint32_t array, buffers; /* What those registers read. */
    xnr_program *resident;   /* By rising offset. */
    xnorite_model *models;
    xnr_frame *queue; /* The first is running. */
};

/* ---- driver.c: the same register and cache operations as the Python driver's ---- */

xnorite_status xnr_identify(xnorite_device *device, xnorite_error *error);
/* `staging` holds the start of the program's window: its inputs, and afterwards its outputs. */
xnorite_status xnr_start(xnorite_device *device, xnr_program *program, const uint8_t *staging,
                         xnorite_error *error);
/* Waits for the running program. It has a mark for each of `layers`. */
xnorite_status xnr_finish(xnorite_device *device, const xnr_program *program, uint8_t *staging,
                          xnorite_layer *layers, xnorite_error *error);
/* Aborts any run, and says whether the bus came to rest. */
bool xnr_drain(xnr_port *port);
/* The same, after which nothing in the DMA buffer is trusted. */
void xnr_cancel(xnorite_device *device);
void xnr_evict(xnorite_device *device, const xnr_program *program);

/* ---- frames.c ---- */

void xnr_drop_frames(xnorite_model *model);

#endif
