/* The port to a real board: UIO for the registers and the interrupt, u-dma-buf for memory. */
#define _DEFAULT_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#include "board_checks.h"
#include "port.h"

#define MOST_SIGNALS 1000 /* That one wait sits through. */

typedef struct {
    xnr_port port;
    int uio, buffer, for_device, for_cpu;
    volatile uint32_t *registers;
    uint32_t cycles_per_millisecond;
} board;

static void note_failure(board *self, const char *action, const char *object)
{
    bool denied = errno == EACCES || errno == EPERM;
    if (!self->port.failure.status)
        xnr_fail(&self->port.failure, XNORITE_NO_DEVICE, "cannot %s %s: %s; %s", action, object,
                 strerror(errno), denied ? "run as root, with sudo" : "`sudo dmesg` may say why");
}

static uint32_t read_register(xnr_port *port, uint32_t offset)
{
    return ((board *)port)->registers[offset / 4];
}

static void write_register(xnr_port *port, uint32_t offset, uint32_t value)
{
    ((board *)port)->registers[offset / 4] = value;
}

/* The range and the order go in one write, so that no state is shared with other users. */
static void sync_range(board *self, int attribute, uint32_t direction, uint32_t offset,
                       uint32_t size)
{
    const uint32_t halves[] = {offset, size | direction << 2 | 1};
    char order[18] = "0x";
    for (int digit = 0; digit < 16; digit++)
        order[2 + digit] = "0123456789abcdef"[halves[digit / 8] >> (28 - digit % 8 * 4) & 15];
    if (size && pwrite(attribute, order, sizeof order, 0) != (ssize_t)sizeof order)
        note_failure(self, "sync", "the DMA buffer");
}

static void sync_for_device(xnr_port *port, uint32_t offset, uint32_t size)
{
    board *self = (board *)port;
    sync_range(self, self->for_device, XNR_SYNC_TO_DEVICE, offset, size);
}

static void sync_for_cpu(xnr_port *port, uint32_t offset, uint32_t size)
{
    board *self = (board *)port;
    sync_range(self, self->for_cpu, XNR_SYNC_FROM_DEVICE, offset, size);
}

static void arm_interrupt(xnr_port *port)
{
    board *self = (board *)port;
    const uint32_t unmask = 1;
    uint32_t interrupts_so_far;
    read_register(port, XNR_REGISTER_STATUS); /* The acknowledgement is a posted write. */
    bool forgotten = read(self->uio, &interrupts_so_far, 4) >= 0 || errno == EAGAIN;
    if (!forgotten || write(self->uio, &unmask, 4) != 4)
        note_failure(self, "unmask", "the interrupt");
}

static void wait_interrupt(xnr_port *port, uint32_t cycles)
{
    board *self = (board *)port;
    struct pollfd interrupt = {.fd = self->uio, .events = POLLIN};
    int milliseconds = 1 + (int)(cycles / self->cycles_per_millisecond);
    /* A wait that a signal cut short must not count towards a time-out. */
    for (int signals = 0; signals < MOST_SIGNALS; signals++)
        if (poll(&interrupt, 1, milliseconds) >= 0 || errno != EINTR) return;
}

static void close_board(xnr_port *port)
{
    board *self = (board *)port;
    const int files[] = {self->buffer, self->for_device, self->for_cpu, self->uio};
    if (port->memory) munmap(port->memory, port->memory_bytes);
    if (self->registers) munmap((void *)self->registers, XNR_REGISTER_SPAN);
    for (size_t index = 0; index < XNR_COUNT(files); index++)
        if (files[index] >= 0) close(files[index]);
    free(self);
}

static int open_file(board *self, const char *path, int flags)
{
    int file = open(path, flags | O_CLOEXEC);
    if (file < 0) note_failure(self, "open", path);
    return file;
}

static void *map_file(board *self, int file, size_t size, const char *what)
{
    void *mapping = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (mapping != MAP_FAILED) return mapping;
    note_failure(self, "map", what);
    return NULL;
}

static void open_parts(board *self, const xnr_board_parts *parts)
{
    self->uio = open_file(self, parts->uio, O_RDWR | O_NONBLOCK);
    self->for_device = open_file(self, XNR_BUFFER_FOLDER "/sync_for_device", O_WRONLY);
    self->for_cpu = open_file(self, XNR_BUFFER_FOLDER "/sync_for_cpu", O_WRONLY);
    /* Without O_SYNC the mapping is cached: many times faster, at the price of the syncs. */
    self->buffer = open_file(self, XNR_ROOT "/dev/" XNR_BOARD_NAME, O_RDWR);
    if (self->port.failure.status) return;
    if (flock(self->uio, LOCK_EX | LOCK_NB)) {
        xnr_fail(&self->port.failure, XNORITE_NO_DEVICE,
                 "the board is in use; `sudo fuser %s` names the process", parts->uio);
        return;
    }
    self->registers = map_file(self, self->uio, XNR_REGISTER_SPAN, "the registers");
    self->port.memory = map_file(self, self->buffer, parts->buffer_bytes, "the DMA buffer");

    /* Another design may hang on any other register. The driver will refuse it. */
    uint32_t megahertz = 0;
    if (self->registers && read_register(&self->port, XNR_REGISTER_IDENTITY) == XNR_IDENTITY)
        megahertz =
            XNR_FIELD(read_register(&self->port, XNR_REGISTER_ARRAY), XNR_ARRAYSIZES_CLOCK_MHZ);
    self->cycles_per_millisecond = 1000 * (megahertz ? megahertz : 1);
}

xnorite_status xnr_open_board(xnr_port **port, xnorite_error *error)
{
    xnr_board_parts parts;
    xnorite_status status = xnr_find_board(&parts, error);
    if (status) return status;
    board *self = calloc(1, sizeof *self);
    if (!self) return xnr_no_memory(error);
    self->port = (xnr_port){
        .memory_bytes = parts.buffer_bytes,
        .bus_address = parts.buffer_address,
        .read = read_register,
        .write = write_register,
        .sync_for_device = sync_for_device,
        .sync_for_cpu = sync_for_cpu,
        .arm_interrupt = arm_interrupt,
        .wait_interrupt = wait_interrupt,
        .close = close_board,
    };
    open_parts(self, &parts);
    return xnr_finish_opening(&self->port, port, error);
}
