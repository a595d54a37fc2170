// Inlined functions that have no linkage names, so that their scopes must be put together.
volatile int sink;

namespace {
struct Outer {
    static void inner(int turns) { [&] { while (turns--) sink = turns; }(); }
};
}

extern "C" void heavy(int turns) { Outer::inner(turns); }
