/* Compiles C kernels into shared objects by running the compiler that CC names. */
#include "kernels/compile/compiler.h"

#include "base/descriptors.h"
#include "base/private_folder.h"
#include "base/stale_files.h"
#include "kernels/compile/subprocess.h"
#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_QUOTED_OUTPUT = 4000 };
#define WORK_FOLDER "onnx-tc-compiling-"
#define SHARED_OBJECT "kernels.so"

/* Contraction is off because a value that is recomputed must round alike each time: were `x * scale - max`
 * fused, a row of mask values would be left with a huge rounding error instead of 0. */
static const char *const code_flags[] = {
    "-O3",
#ifdef __x86_64__
    "-mprefer-vector-width=512",
#endif
    "-fopenmp-simd",
    "-fno-fast-math", /* whatever CC holds: the prelude depends on each rounding */
    "-fno-math-errno",
    "-fno-trapping-math",
    "-ffp-contract=off",
    "-Werror=implicit-function-declaration",
    "-fPIC",
    "-pipe",
};

static const char *const gcc_flags[] = {
    /* It would jam the loop around a simd loop into it, and then not vectorise it: a sum of looked-up rows
     * took eight times as long. */
    "-fno-loop-unroll-and-jam",
    "-fno-tree-loop-distribute-patterns", /* a string instruction is slow to zero a few vectors */
#ifdef __x86_64__
    "-mno-avx256-split-unaligned-store",
    "-falign-loops=32", /* a short loop across such a boundary takes half as long again */
#endif
};

typedef struct {
  otc_compiler base;
  otc_arena arena;
  OTC_LIST(const char *) command; /* CC's words, then the flags */
} c_compiler;

static otc_status check_ending(const char *name, const otc_command_result *result) {
  if (result->start_error)
    return otc_fail("cannot run the C compiler '%s': %s (install one, or name it in CC)", name,
                    strerror(result->start_error));
  if (result->signal) return otc_fail("the C compiler '%s' was killed by signal %d", name, result->signal);
  if (result->exit_status)
    return otc_fail("the C compiler '%s' failed with status %d:\n%.*s", name, result->exit_status,
                    MAX_QUOTED_OUTPUT, result->printed);
  return OTC_OK;
}

/* Runs the compiler with the job's arguments after its own. The caller frees `printed`, after a failure too.
 */
static otc_status run(const c_compiler *compiler, otc_command job, char **printed) {
  otc_arena scratch = {0};
  OTC_LIST(const char *) argv = {0};
  for (int i = 0; i < compiler->command.count; i++) OTC_PUSH(&scratch, argv, compiler->command.at[i]);
  for (const char *const *word = job.argv; *word; word++) OTC_PUSH(&scratch, argv, *word);
  OTC_PUSH(&scratch, argv, NULL);
  job.argv = argv.at;
  otc_command_result result;
  otc_status status = otc_run_command(job, &result);
  status =
      status ? otc_context(status, "the C compiler '%s'", argv.at[0]) : check_ending(argv.at[0], &result);
  *printed = result.printed;
  otc_arena_release(&scratch);
  return status;
}

/* The compiler's own temporary files go in the folder too. Where another user could put a folder of theirs in
 * its place, as in a /tmp without the sticky bit, the compiler gets its descriptor. That is not the rule
 * because some compilers' wrappers close what they inherit. */
static otc_status compile_in(const c_compiler *compiler, const char *source, const char *path, int folder,
                             otc_arena *scratch, otc_image *out) {
  struct stat info;
  if (fstat(folder, &info) || !otc_is_private(&info))
    return otc_fail("other users can write to %s, where kernels are compiled; name another place in TMPDIR",
                    path);
  otc_status exposure = otc_make_private_folder(path);
  const char *place = exposure ? OTC_LENT_FOLDER : path;
  otc_status_free(exposure);
  const char *const arguments[] = {
      "-shared", "-o", otc_arena_printf(scratch, "%s/" SHARED_OBJECT, place), "-x", "c", "-", "-lm", NULL};
  char *printed, *data = NULL;
  otc_status status = run(compiler, (otc_command){arguments, source, place, folder}, &printed);
  free(printed);
  OTC_TRY(status);
  int file = openat(folder, SHARED_OBJECT, O_RDONLY | O_CLOEXEC);
  if (file < 0) return otc_fail("the C compiler '%s' wrote no shared object", compiler->command.at[0]);
  status = otc_read_descriptor(file, &data, &out->size);
  close(file);
  OTC_TRY(status, "the C compiler's shared object");
  out->data = data;
  return OTC_OK;
}

/* Completes the name, and returns a descriptor or -1. */
static int make_work_folder(char *path) {
  if (!mkdtemp(path)) return -1;
  fchmodat(AT_FDCWD, path, S_IRWXU, AT_SYMLINK_NOFOLLOW); /* whatever the umask */
  return otc_open_file(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW, 0);
}

/* Linkers replace their output file, so it needs a private folder rather than a private name. */
static otc_status compile(const otc_compiler *base, const char *source, otc_image *out) {
  const char *temporary = getenv("TMPDIR");
  if (!temporary || !*temporary) temporary = P_tmpdir;
  /* Once is enough, and the folder may be a large one. */
  static atomic_flag has_tidied = ATOMIC_FLAG_INIT;
  if (!atomic_flag_test_and_set(&has_tidied)) otc_remove_stale_files(temporary, WORK_FOLDER "??????");
  otc_arena scratch = {0};
  char *path = otc_arena_printf(&scratch, "%s/" WORK_FOLDER "XXXXXX", temporary);
  int folder = make_work_folder(path);
  otc_status status;
  if (folder >= 0) {
    status = compile_in((const c_compiler *)base, source, path, folder, &scratch, out);
    otc_remove_files_in(folder);
    rmdir(path);
  } else {
    status = otc_fail("cannot make a folder in '%s' for the C compiler: %s", temporary, strerror(errno));
  }
  otc_arena_release(&scratch);
  return status;
}

static void destroy(otc_compiler *base) {
  otc_arena_release(&((c_compiler *)base)->arena);
  free(base);
}

/* CC is split at white space. No shell interprets it. */
static void choose_command(c_compiler *compiler, const char *level) {
  const char *named = getenv("CC");
  char *rest = otc_arena_printf(&compiler->arena, "%s", named ? named : "");
  for (const char *word; (word = strsep(&rest, " \t\n"));)
    if (*word) OTC_PUSH(&compiler->arena, compiler->command, word);
  if (!compiler->command.count) OTC_PUSH(&compiler->arena, compiler->command, "cc");
  OTC_PUSH(&compiler->arena, compiler->command, otc_arena_printf(&compiler->arena, "-march=%s", level));
  for (size_t i = 0; i < OTC_COUNT(code_flags); i++)
    OTC_PUSH(&compiler->arena, compiler->command, code_flags[i]);
}

/* The predefined macros name the compiler's version and every extension that -march=native turned on. */
static otc_status identify(c_compiler *compiler) {
  const char *const arguments[] = {"-E", "-dM", "-x", "c", "-", NULL};
  char *macros;
  otc_status status = run(compiler, (otc_command){arguments, "", .folder = -1}, &macros);
  otc_digest identity = otc_digest_text((otc_digest){0}, macros ? macros : "");
  for (size_t i = 0; macros && !strstr(macros, "__clang__") && i < OTC_COUNT(gcc_flags); i++)
    OTC_PUSH(&compiler->arena, compiler->command, gcc_flags[i]);
  free(macros);
  for (int i = 0; i < compiler->command.count; i++)
    identity = otc_digest_text(identity, compiler->command.at[i]);
  compiler->base.identity = identity;
  return status;
}

otc_status otc_c_compiler_create(otc_compiler **out) { return otc_c_compiler_for_level("native", out); }

otc_status otc_c_compiler_for_level(const char *level, otc_compiler **out) {
  c_compiler *compiler = calloc(1, sizeof *compiler);
  if (!compiler) return otc_fail("out of memory");
  compiler->base = (otc_compiler){.compile = compile, .destroy = destroy};
  choose_command(compiler, level);
  otc_status status = identify(compiler);
  if (status)
    destroy(&compiler->base);
  else
    *out = &compiler->base;
  return status;
}
