/* A QEMU plugin that prints how many instructions a program ran. Debian ships no header for it. */
#include <inttypes.h>
#include <stddef.h>
#include <stdio.h>

struct block;
size_t qemu_plugin_tb_n_insns(const struct block *);
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t, void (*)(uint64_t, struct block *));
void qemu_plugin_register_vcpu_tb_exec_cb(struct block *, void (*)(unsigned, void *), int, void *);
void qemu_plugin_register_atexit_cb(uint64_t, void (*)(uint64_t, void *), void *);

int qemu_plugin_version = INTERFACE_VERSION;
static uint64_t instructions;

static void on_run(unsigned cpu, void *length)
{
    instructions += (uintptr_t)length;
}

static void on_translation(uint64_t plugin, struct block *block)
{
    qemu_plugin_register_vcpu_tb_exec_cb(block, on_run, 0, (void *)qemu_plugin_tb_n_insns(block));
}

static void on_end(uint64_t plugin, void *unused)
{
    printf("%" PRIu64 "\n", instructions);
    fflush(stdout);
}

int qemu_plugin_install(uint64_t plugin, const void *about, int argc, char **argv)
{
    qemu_plugin_register_vcpu_tb_trans_cb(plugin, on_translation);
    qemu_plugin_register_atexit_cb(plugin, on_end, NULL);
    return 0;
}
