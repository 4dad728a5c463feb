// A valgrind tool that counts loads and stores, but only while the file named by --while exists.
// valgrind's own lackey tool logs from the first instruction, and takes minutes over hopd's
// startup.
// This tool prints its counts at exit as: @ THREAD L|S ADDRESS BYTES INSTRUCTION COUNT, in
// hexadecimal.
#define VGA_amd64 1
#define VGO_linux 1
#define VGP_amd64_linux 1
// The Xen header includes one that is not installed.
#define __VKI_XEN_H
#include <valgrind/pub_tool_basics.h>
#include <valgrind/pub_tool_vki.h>

#include <valgrind/pub_tool_libcassert.h>
#include <valgrind/pub_tool_libcbase.h>
#include <valgrind/pub_tool_libcfile.h>
#include <valgrind/pub_tool_libcprint.h>
#include <valgrind/pub_tool_machine.h>
#include <valgrind/pub_tool_mallocfree.h>
#include <valgrind/pub_tool_tooliface.h>
#include <valgrind/vki/vki-scnums-amd64-linux.h>

#define UNUSED __attribute__((unused))

enum { SLOT_BITS = 23, SLOTS = 1 << SLOT_BITS };

static struct access {
  Addr address, code;
  UInt count;
  UShort bytes;
  UChar thread, kind;
} *table;

static UInt used;
static const HChar *marker = "";
static Bool is_on;
static ThreadId thread;

// valgrind runs one thread at a time, and calls this whenever one resumes.
static void on_resume(ThreadId resumed, ULong blocks UNUSED) {
  struct vg_stat status;
  thread = resumed;
  is_on = !sr_isError(VG_(stat)(marker, &status));
}

static void on_access(HWord kind, Addr address, HWord bytes, Addr code) {
  if (!is_on) return;
  for (ULong slot = (address * 0x9e3779b97f4a7c15UL + code * 0xc2b2ae3d27d4eb4fUL) >> (64 - SLOT_BITS);; slot++) {
    struct access *it = table + slot % SLOTS;
    if (!it->count) {
      tl_assert2(++used < SLOTS * 0.9, "too many different accesses");
      *it = (struct access){address, code, 0, bytes, thread, kind};
    }
    if (it->address == address && it->code == code && it->thread == thread && it->kind == kind) {
      it->count++;
      return;
    }
  }
}

static void watch(IRSB *out, HWord kind, IRExpr *address, Int bytes, Addr code, IRExpr *guard) {
  IRExpr **args = mkIRExprVec_4(mkIRExpr_HWord(kind), address, mkIRExpr_HWord(bytes), mkIRExpr_HWord(code));
  IRDirty *call = unsafeIRDirty_0_N(0, "on_access", VG_(fnptr_to_fnentry)(on_access), args);
  if (guard) call->guard = guard;
  addStmtToIRSB(out, IRStmt_Dirty(call));
}

static Int size_of(const IRSB *block, const IRExpr *value) {
  return sizeofIRType(typeOfIRExpr(block->tyenv, value));
}

static IRSB *instrument(VgCallbackClosure *closure UNUSED, IRSB *in, const VexGuestLayout *layout UNUSED,
                        const VexGuestExtents *extents UNUSED, const VexArchInfo *host UNUSED,
                        IRType guest_word UNUSED, IRType host_word UNUSED) {
  IRSB *out = deepCopyIRSBExceptStmts(in);
  Addr code = 0;
  for (Int k = 0; k < in->stmts_used; k++) {
    IRStmt *it = in->stmts[k];
    if (it->tag == Ist_IMark) {
      code = it->Ist.IMark.addr;
    } else if (it->tag == Ist_WrTmp && it->Ist.WrTmp.data->tag == Iex_Load) {
      watch(out, 'L', it->Ist.WrTmp.data->Iex.Load.addr, size_of(in, it->Ist.WrTmp.data), code, NULL);
    } else if (it->tag == Ist_Store) {
      watch(out, 'S', it->Ist.Store.addr, size_of(in, it->Ist.Store.data), code, NULL);
    } else if (it->tag == Ist_LoadG) {
      IRLoadG *load = it->Ist.LoadG.details;
      watch(out, 'L', load->addr, size_of(in, load->alt), code, load->guard);
    } else if (it->tag == Ist_StoreG) {
      IRStoreG *store = it->Ist.StoreG.details;
      watch(out, 'S', store->addr, size_of(in, store->data), code, store->guard);
    } else if (it->tag == Ist_CAS) {
      // A compare-and-swap counts as a store: even one that fails takes the cache line exclusively.
      IRCAS *swap = it->Ist.CAS.details;
      watch(out, 'S', swap->addr, size_of(in, swap->dataLo) * (swap->dataHi ? 2 : 1), code, NULL);
    } else if (it->tag == Ist_Dirty && it->Ist.Dirty.details->mFx != Ifx_None) {
      IRDirty *call = it->Ist.Dirty.details;
      watch(out, call->mFx == Ifx_Read ? 'L' : 'S', call->mAddr, call->mSize, code, call->guard);
    }
    addStmtToIRSB(out, it);
  }
  return out;
}

static Bool take_option(const HChar *option) {
  if (VG_(strncmp)(option, "--while=", 8)) return False;
  marker = option + 8;
  return True;
}

static void before_syscall(ThreadId thread UNUSED, UInt number UNUSED, UWord *args UNUSED, UInt count UNUSED) {}

// valgrind unmaps the vDSO, but lets prctl(PR_GET_AUXV) report its address, which rustix would then read.
static void hide_vdso(ThreadId thread UNUSED, UInt number, UWord *args, UInt count UNUSED, SysRes result) {
  enum { PR_GET_AUXV = 0x41555856, AT_IGNORE = 1, AT_SYSINFO_EHDR = 33 };
  if (number != __NR_prctl || args[0] != PR_GET_AUXV || sr_isError(result)) return;
  UWord *pairs = (UWord *)args[1];
  for (UWord at = 0; at + 1 < VG_MIN(args[2], sr_Res(result)) / sizeof *pairs; at += 2)
    if (pairs[at] == AT_SYSINFO_EHDR) pairs[at] = AT_IGNORE;
}

static void nothing(void) {}

static void on_start(void) { table = VG_(calloc)("memtrace", SLOTS, sizeof *table); }

static void on_end(Int status UNUSED) {
  for (struct access *it = table; it < table + SLOTS; it++)
    if (it->count)
      VG_(printf)("@ %x %c %lx %x %lx %x\n", it->thread, it->kind, it->address, it->bytes, it->code, it->count);
  VG_(printf)("end of trace\n");
}

static void set_up(void) {
  VG_(details_name)("memtrace");
  VG_(details_description)("loads and stores by thread");
  VG_(details_copyright_author)("");
  VG_(details_bug_reports_to)("hopd");
  VG_(basic_tool_funcs)(on_start, instrument, on_end);
  VG_(needs_command_line_options)(take_option, nothing, nothing);
  VG_(needs_syscall_wrapper)(before_syscall, hide_vdso);
  VG_(track_start_client_code)(on_resume);
}

VG_DETERMINE_INTERFACE_VERSION(set_up)
