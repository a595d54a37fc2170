/*
 * What a running Linux has besides kallsyms.S: a module and a BPF program, each on its list. It is
 * also compiled for BPF, which gives these types as BTF.
 */
typedef unsigned long word;

struct list_head { struct list_head *next, *prev; };
struct symbol { unsigned name; char info, other; short section; void *value; word size; };
struct mod_kallsyms { struct symbol *symtab; unsigned num_symtab; char *strtab, *typetab; };
struct module_layout { void *base; unsigned size, text_size, ro_size; };
struct bpf_ksym { void *start, *end; char name[32]; struct list_head lnode; };

struct module {
    enum { MODULE_STATE_LIVE, MODULE_STATE_COMING, MODULE_STATE_GOING, MODULE_STATE_UNFORMED } state;
    struct list_head list;
    char name[56];
    struct { struct module *mod; } mkobj;
    struct module_layout core_layout, init_layout;
    struct { unsigned num_orcs; void *orc_unwind_ip, *orc_unwind; } arch;
    struct mod_kallsyms *kallsyms, core_kallsyms;
};

extern struct list_head modules, bpf_kallsyms;

/* The seed's stops fall into these. */
__attribute__((section(".loaded"))) struct {
    unsigned char program[64], text[64];
    struct { unsigned owner_len, len, kind; char owner[4], id[20]; } note;
    int orc_addresses[1];
    short orc[3];
} loaded = {{0x55, 0x48, 0x89, 0xe5, 0xc9, 0xc3}, {0x53, 0x5b, 0xc3}, {4, 20, 3, "GNU", "of the module"}, {-100}, {8, 0, 5}};

static char names[] = "\0work";
static struct symbol symbols[] = {{0}, {1, 0x12, 0, 1, loaded.text, 32}};

struct module module = {
    MODULE_STATE_LIVE, {&modules, &modules}, "seed", {&module}, {loaded.text, 112, 64, 112}, {0},
    {1, loaded.orc_addresses, loaded.orc}, &module.core_kallsyms, {symbols, 2, names, names + sizeof names},
};
struct bpf_ksym program = {loaded.program, loaded.text, "bpf_prog_seed", {&bpf_kallsyms, &bpf_kallsyms}};
