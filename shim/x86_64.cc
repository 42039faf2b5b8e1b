// The shim's exports and thunks, for the System V x86-64 ABI.
#include <cstddef>

#include "shim/architecture.h"
#include "shim/call.h"
#include "shim/other_symbols.h"

#define GPUROTA_TEXT(value) #value
#define GPUROTA_NUMBER(value) GPUROTA_TEXT(value)
#define GPUROTA_EXPORT(symbol) "gpurota_export " #symbol ", .Lenter\n"
#define GPUROTA_EXPORT_OTHER(symbol) "gpurota_export " #symbol ", .Lpass\n"
#define GPUROTA_ROW(name, kind, forms, ...) GPUROTA_##forms(GPUROTA_EXPORT, name)

// An export has a hidden symbol version (one @), which is also the library's first. The loader binds a linked
// program to such a symbol, but dlsym passes it by: so a process without a driver does not appear to have
// one.
// clang-format off
asm(R"(
  .macro gpurota_export symbol, way
    .pushsection .rodata.str1.1, "aMS", @progbits, 1
      .Lname_\symbol: .asciz "\symbol"
    .popsection
    .pushsection .data
      .balign 8
      .Lbinding_\symbol: .quad 0, 0, .Lname_\symbol
    .popsection
    .balign 16
    .globl gpurota_\symbol
    .type gpurota_\symbol, @function
    gpurota_\symbol:
      endbr64
      lea .Lbinding_\symbol(%rip), %r11
      jmp \way
    .size gpurota_\symbol, . - gpurota_\symbol
    .symver gpurota_\symbol, \symbol@GPUROTA
  .endm

  .macro gpurota_thunks_for bindings, way
    .balign 16
    .set .Loffset, 0
    .rept )" GPUROTA_NUMBER(GPUROTA_THUNK_COUNT) R"(
      endbr64
      lea \bindings + .Loffset(%rip), %r11
      jmp \way
      .balign 16
      .set .Loffset, .Loffset + 24
    .endr
  .endm

  .pushsection .text
  .balign 16
  .cfi_startproc
  gpurota_thunks:
  gpurota_thunks_for gpurota_bindings, .Lenter
  )" GPUROTA_ENTRY_POINTS(GPUROTA_ROW) R"(

  # The binding and the address of the caller's frame become gpurota_enter's two stack arguments.
  .Lenter:
    mov %rsp, %r10
    sub $24, %rsp
    .cfi_adjust_cfa_offset 24
    mov %r11, (%rsp)
    mov %r10, 8(%rsp)
    call gpurota_enter
    add $24, %rsp
    .cfi_adjust_cfa_offset -24
    ret

  .balign 16
  gpurota_other_thunks:
  gpurota_thunks_for gpurota_other_bindings, .Lpass
  )" GPUROTA_OTHER_SYMBOLS(GPUROTA_EXPORT_OTHER) R"(

  # Leaves the argument registers and the stack as the caller had them, so any signature will do.
  .Lpass:
    .irp register, rdi, rsi, rdx, rcx, r8, r9
      push %\register
      .cfi_adjust_cfa_offset 8
    .endr
    sub $72, %rsp
    .cfi_adjust_cfa_offset 72
    .irp number, 0, 1, 2, 3, 4, 5, 6, 7
      movq %xmm\number, 8 * \number(%rsp)
    .endr
    mov %r11, %rdi
    mov 120(%rsp), %rsi
    call gpurota_pass_other
    .irp number, 0, 1, 2, 3, 4, 5, 6, 7
      movq 8 * \number(%rsp), %xmm\number
    .endr
    add $72, %rsp
    .cfi_adjust_cfa_offset -72
    .irp register, r9, r8, rcx, rdx, rsi, rdi
      pop %\register
      .cfi_adjust_cfa_offset -8
    .endr
    jmp *%rax
  gpurota_thunks_end:
  .cfi_endproc

  .globl dlsym
  .type dlsym, @function
  dlsym:
    .cfi_startproc
    endbr64
    mov (%rsp), %rdx
    sub $24, %rsp
    .cfi_adjust_cfa_offset 24
    mov %rdi, (%rsp)
    mov %rsi, 8(%rsp)
    call gpurota_answer_dlsym
    mov (%rsp), %rdi
    mov 8(%rsp), %rsi
    add $24, %rsp
    .cfi_adjust_cfa_offset -24
    test %rdx, %rdx
    jz 1f
    jmp *%rdx
  1:
    ret
    .cfi_endproc
  .size dlsym, . - dlsym
  .popsection
)");
// clang-format on

namespace gpurota::shim {

static_assert(sizeof(Binding) == 24 && offsetof(Binding, symbol) == 16, "the assembly above assumes this");

extern "C" [[gnu::visibility("hidden")]] char gpurota_thunks[], gpurota_other_thunks[], gpurota_thunks_end[];

const char* const kDlsymVersion = "GLIBC_2.2.5";

void* thunk(size_t index) { return gpurota_thunks + 16 * index; }
void* other_thunk(size_t index) { return gpurota_other_thunks + 16 * index; }

bool is_shim_function(const void* function) {
  return function >= gpurota_thunks && function < gpurota_thunks_end;
}

/// The stack as the caller left it.
struct Frame {
  const void* return_address;
  /// The longest of NVIDIA's signatures here, cuLaunchKernel, has five arguments on the stack.
  Word arguments[8];
};

namespace {

template <class... Each>
[[gnu::always_inline]] inline int call_with(void* function, Each... arguments) {
  return reinterpret_cast<int (*)(Each...)>(function)(arguments...);
}

/// Apart from gpurota_enter, so that a launch does not pay for its frame.
[[gnu::noinline, gnu::cold, gnu::no_sanitize_address]] int enter_slowly(
    Word r0, Word r1, Word r2, Word r3, Word r4, Word r5, Binding* binding, const Frame* frame, double f0,
    double f1, double f2, double f3, double f4, double f5, double f6, double f7) {
  const Word* s = frame->arguments;
  return forward(*binding, frame->return_address,
                 {{r0, r1, r2, r3, r4, r5, s[0], s[1], s[2], s[3], s[4], s[5], s[6], s[7]},
                  {f0, f1, f2, f3, f4, f5, f6, f7}});
}

}  // namespace

int invoke(void* function, const Arguments& arguments) {
  const auto& [w, f] = arguments;
  return call_with(function, w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7], w[8], w[9], w[10], w[11], w[12],
                   w[13], f[0], f[1], f[2], f[3], f[4], f[5], f[6], f[7]);
}

/// Passes on every argument register and eight words of the stack, whether or not the function takes them.
/// Those that it does not take are its caller's own, which AddressSanitizer would object to.
extern "C" [[gnu::no_sanitize_address]] int gpurota_enter(Word r0, Word r1, Word r2, Word r3, Word r4,
                                                          Word r5, Binding* binding, const Frame* frame,
                                                          double f0, double f1, double f2, double f3,
                                                          double f4, double f5, double f6, double f7) {
  Thread* thread = pass_freely(*binding);
  if (thread == nullptr) [[unlikely]] {
    return enter_slowly(r0, r1, r2, r3, r4, r5, binding, frame, f0, f1, f2, f3, f4, f5, f6, f7);
  }
  const Word* s = frame->arguments;
  const int result = call_with(binding->target.load(std::memory_order_relaxed), r0, r1, r2, r3, r4, r5, s[0],
                               s[1], s[2], s[3], s[4], s[5], s[6], s[7], f0, f1, f2, f3, f4, f5, f6, f7);
  thread->leave();
  return result;
}

}  // namespace gpurota::shim
