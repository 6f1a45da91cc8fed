/* Opens and closes devices. */
#include "device.h"

#include <stdlib.h>
#include <string.h>

#include "board_checks.h"

xnorite_status xnorite_open(const char *name, xnorite_device **device, xnorite_error *error)
{
    if (!device) return xnr_null(error, __func__);
    *device = NULL;
    bool board = name ? !strcmp(name, "board") : xnr_is_board();
    if (name && !board && strcmp(name, "sim"))
        return xnr_fail(error, XNORITE_NO_DEVICE,
                        "the C library has no device '%s'; choose sim or board", name);
    xnr_port *port;
    xnorite_status status = board ? xnr_open_board(&port, error) : xnr_open_sim(&port, error);
    return status ? status : xnr_open_on_port(board ? "board" : "sim", port, device, error);
}

xnorite_status xnr_open_on_port(const char *name, xnr_port *port, xnorite_device **device,
                                xnorite_error *error)
{
    xnorite_device opened = {.name = name, .port = port};
    xnorite_status status = xnr_identify(&opened, error);
    if (!status && !(*device = malloc(sizeof opened))) status = xnr_no_memory(error);
    if (status)
        port->close(port);
    else
        **device = opened;
    return status;
}

const char *xnorite_device_name(const xnorite_device *device)
{
    return device ? device->name : NULL;
}

unsigned xnorite_clock_mhz(const xnorite_device *device)
{
    return device ? XNR_FIELD(device->array, XNR_ARRAYSIZES_CLOCK_MHZ) : 0;
}

void xnorite_close(xnorite_device *device)
{
    if (!device) return;
    xnr_cancel(device);
    device->queue = NULL;
    while (device->models) xnorite_unload(device->models);
    device->port->close(device->port);
    free(device);
}
