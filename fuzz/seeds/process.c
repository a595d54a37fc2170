/* The memory of a RISC-V kernel that runs one program, with as little of Linux's types as will do.
 * Compiled for BPF, it gives their BTF. */

typedef unsigned long word;
#define PAGE __attribute__((aligned(4096)))

enum constant { maple_leaf_64 = 1, maple_range_64, maple_arange_64, PG_uptodate };

struct dentry { struct dentry *d_parent; struct { unsigned len; char *name; } d_name; };
struct mount {
    struct mount *mnt_parent;
    struct dentry *mnt_mountpoint;
    struct vfsmount { struct dentry *mnt_root; } mnt;
};
struct address_space { struct { void *xa_head; } i_pages; };
struct page { word flags; struct address_space *mapping; word index; };
struct xa_node { unsigned char shift; void *slots[64]; };
struct inode { word i_ino; };
struct file {
    struct { struct vfsmount *mnt; struct dentry *dentry; } f_path;
    struct inode *f_inode;
    struct address_space *f_mapping;
};
struct rb_node { struct rb_node *rb_left, *rb_right; };
#ifdef RED_BLACK
struct mm_struct { struct { void *rb_node; } mm_rb; word *pgd; struct { word vdso; } context; };
#define ROOT &memory.area.vm_rb
#else
struct mm_struct { struct { void *ma_root; } mm_mt; word *pgd; struct { word vdso; } context; };
#define ROOT (char *)&memory.root + (maple_arange_64 << 3 | 2)
#endif
struct vm_area_struct {
    word vm_start, vm_end, vm_flags, vm_pgoff;
    struct mm_struct *vm_mm;
    struct file *vm_file;
    struct rb_node vm_rb;
};
struct maple_range_64 { word parent, pivot[15]; void *slot[16]; } __attribute__((aligned(256)));
struct maple_arange_64 { word parent, pivot[9]; void *slot[10]; } __attribute__((aligned(256)));
struct pt_regs { word epc, ra, sp, s0, status; };
struct task_struct { struct mm_struct *mm; void *stack; int pid, tgid; char comm[16]; int *clear_child_tid; };

/* The program lies at this address in the kernel's memory and in its own. It is stopped at the
 * offset LEAF, and returns to RETURN. */
#define PROGRAM 0x4000
#define STACK 0x3000
#ifdef VDSO
#define FILE 0
#else
#define FILE &memory.file
#endif

struct memory {
    word architecture, general[32], pc, privilege, satp, special[3];
    struct task_struct task;
    struct mm_struct mm;
    struct maple_arange_64 root;
    struct maple_range_64 leaf;
    struct vm_area_struct area;
    struct file file;
    struct inode inode;
    struct mount mount;
    struct dentry folder, entry;
    char name[8];
    struct address_space cache;
    struct xa_node node;
    struct page pages[2];
    enum constant described;
    word table[512] PAGE;
    struct pt_regs unused PAGE;
    word stack[512] PAGE;
} memory = {
    .general = {[1] = PROGRAM + RETURN, [2] = STACK, [4] = (word)&memory.task},
#ifdef IN_KERNEL
    .privilege = 1,
#endif
    .pc = PROGRAM + LEAF,
    .satp = 8ul << 60 | 1,
    .special[2] = (word)&memory.task,
    .task = {&memory.mm, &memory.stack, 2, 1, "program", &memory.task.pid},
    .mm = {{ROOT}, memory.table, {PROGRAM}},
    .root = {.pivot = {-1}, .slot = {(char *)&memory.leaf + (maple_leaf_64 << 3 | 2)}},
    .leaf = {.pivot = {PROGRAM - 1, PROGRAM + 0x1fff}, .slot = {0, &memory.area}},
    .area = {PROGRAM, PROGRAM + 0x2000, 5, 0, &memory.mm, FILE},
    .file = {{&memory.mount.mnt, &memory.entry}, &memory.inode, &memory.cache},
    .mount = {&memory.mount, 0, {&memory.folder}},
    .entry = {&memory.folder, {7, memory.name}},
    .name = "program",
    .cache = {{(char *)&memory.node + 2}},
    .node = {0, {memory.pages, memory.pages + 1}},
    .pages = {{1 << PG_uptodate, &memory.cache, 0}, {1 << PG_uptodate, &memory.cache, 1}},
    .table = {0x1f},
};
