// Stacks to switch between. ucontext makes a system call at every switch, so x86-64 has its own.

#if defined(__x86_64__)

extern "C" void emulator_switch(void** save, void* resume);
asm(R"(
  .pushsection .text
  .hidden emulator_switch
  .globl emulator_switch
emulator_switch:
  push %rbx; push %rbp; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbp; pop %rbx
  ret
  .popsection
)");

struct Fiber {
  void* top;

  // `body` must not return.
  void prepare(char* stack, size_t size, void (*body)()) {
    void** const end = (void**)(stack + size);
    end[-2] = (void*)body;
    top = end - 8;
  }
  void switch_to(Fiber& next) { emulator_switch(&top, next.top); }
};

#else

#include <ucontext.h>

struct Fiber {
  ucontext_t context;

  void prepare(char* stack, size_t size, void (*body)()) {
    getcontext(&context);
    context.uc_stack.ss_sp = stack;
    context.uc_stack.ss_size = size;
    makecontext(&context, body, 0);
  }
  void switch_to(Fiber& next) { swapcontext(&context, &next.context); }
};

#endif
